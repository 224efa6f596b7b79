//! Who may talk to a process, and who can read what is said. `docs/workers.md` has the threat model.
//!
//! Both ends of a connection prove that they hold the same [`Secret`] before either parses anything. Unless the
//! connection runs straight between two processes of one host, TLS follows, with keys that only holders of the secret
//! can have. Callers use [`secure_as_client`]; listeners stand behind a [`Door`].

mod door;
mod handshake;
mod route;
mod secret;
mod tls;

pub use door::{Door, MOST_STRANGERS, STRANGER_TIME};
pub use handshake::{Secured, Socket, secure_as_client, secure_as_server};
pub use rustls;
pub use secret::{SECRET_VARIABLE, Secret};
