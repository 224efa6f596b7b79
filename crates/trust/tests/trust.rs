//! Secrets in files, and handshakes over real sockets.

use std::fs::{self, Permissions};
use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::Duration;

use ringstep_tensor::{Code, Result};
use ringstep_trust::{Door, MOST_STRANGERS, Secret, Secured, secure_as_client, secure_as_server};

const LONG: Duration = Duration::from_secs(60);

fn secret(letter: &str) -> Secret {
    Secret::from_text(letter.repeat(32), "a test").unwrap()
}

fn listener() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

fn call(address: SocketAddr, secret: &Secret) -> Result<Secured<TcpStream>> {
    secure_as_client(TcpStream::connect(address).unwrap(), secret, LONG)
}

#[test]
fn racing_processes_make_one_private_file() {
    let home = tempfile::tempdir().unwrap();
    let path = home.path().join("folder/secret");
    let label = || Secret::from_file(&path).unwrap().label("test", &[]);
    let labels = thread::scope(|scope| [(); 8].map(|()| scope.spawn(label)).map(|racer| racer.join().unwrap()));
    assert!(labels.iter().all(|label| *label == labels[0]));
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(fs::read_dir(path.parent().unwrap()).unwrap().count(), 1);

    let text = fs::read_to_string(&path).unwrap();
    assert!(!format!("{:?}", Secret::from_file(&path)).contains(text.trim()));
    fs::write(&path, format!("\u{feff}{}\r\n", text.trim())).unwrap();
    assert_eq!(label(), labels[0]);
    fs::write(&path, "hunter2").unwrap();
    let refusal = Secret::from_file(&path).unwrap_err();
    assert!(refusal.message().contains("32 to") && !refusal.message().contains("hunter2"), "{refusal}");
    fs::set_permissions(&path, Permissions::from_mode(0o640)).unwrap();
    assert_eq!(Secret::from_file(&path).unwrap_err().code(), Code::PermissionDenied);
}

#[test]
fn only_a_holder_of_the_secret_gets_past_a_crowd_of_strangers() {
    let (listener, address) = listener();
    let door = thread::spawn(move || Door::<TcpStream>::new(listener, secret("a")).unwrap().admit(LONG));
    let mut silent = Vec::from_iter((0..MOST_STRANGERS + 8).map(|_| TcpStream::connect(address).unwrap()));
    for garbage in [&b"GET / HTTP/1.1\r\n\r\n"[..], &[0; 96], &[0xff; 100_000]] {
        _ = TcpStream::connect(address).unwrap().write_all(garbage);
    }
    assert_eq!(silent[0].read_to_end(&mut Vec::new()).unwrap(), 80, "the oldest gets a greeting, and is closed");
    for wrong in [secret("b"), secret("a").derive("another purpose", &[])] {
        let refusal = call(address, &wrong).unwrap_err();
        assert!(refusal.code() == Code::Unauthenticated && refusal.message().contains("RINGSTEP_SECRET"));
    }
    let friend = call(address, &secret("a")).unwrap();
    let admitted = door.join().unwrap().unwrap().unwrap();
    assert_eq!(admitted.socket.peer_addr().unwrap(), friend.socket.local_addr().unwrap());
    assert!(friend.tls.is_none() && admitted.tls.is_none(), "it never leaves the host");
}

#[test]
fn a_listener_without_the_secret_is_found_out() {
    for (reply, code) in [
        (&[&b"ringstep trust 1"[..], &[7; 96]].concat()[..], Code::Unauthenticated),
        (b"SSH-2.0\r\n", Code::Unauthenticated),
        (b"", Code::DeadlineExceeded),
    ] {
        let (ours, mut theirs) = UnixStream::pair().unwrap();
        theirs.write_all(reply).unwrap();
        assert_eq!(secure_as_client(ours, &secret("a"), Duration::from_millis(50)).unwrap_err().code(), code);
    }
}

#[test]
fn unix_sockets_stay_plain() {
    let (near, far) = UnixStream::pair().unwrap();
    let server = thread::spawn(|| secure_as_server(far, &secret("a"), LONG).unwrap());
    assert!(secure_as_client(near, &secret("a"), LONG).unwrap().tls.is_none());
    assert!(server.join().unwrap().tls.is_none());
}

#[test]
fn a_relay_on_loopback_sees_only_ciphertext() {
    const MESSAGE: &[u8] = b"the weights of the model";
    let ((server, behind), (relay, address)) = (listener(), listener());
    let relay = thread::spawn(move || {
        let (mut near, mut far) = (relay.accept().unwrap().0, TcpStream::connect(behind).unwrap());
        let (mut from, mut to) = (far.try_clone().unwrap(), near.try_clone().unwrap());
        thread::spawn(move || std::io::copy(&mut from, &mut to));
        let (mut seen, mut bytes) = (Vec::<u8>::new(), [0; 4096]);
        while let Ok(count @ 1..) = near.read(&mut bytes) {
            seen.extend(&bytes[..count]);
            far.write_all(&bytes[..count]).unwrap();
        }
        seen
    });
    let door = thread::spawn(move || Door::<TcpStream>::new(server, secret("a")).unwrap().admit(LONG));
    let Secured { mut socket, tls } = call(address, &secret("a")).unwrap();
    let mut tls = tls.unwrap();
    let mut admitted = door.join().unwrap().unwrap().unwrap();
    tls.writer().write_all(MESSAGE).unwrap();
    tls.write_tls(&mut socket).unwrap();
    drop(socket);

    let (mut tls, mut message) = (admitted.tls.unwrap(), [0; MESSAGE.len()]);
    admitted.socket.set_nonblocking(false).unwrap();
    tls.complete_io(&mut admitted.socket).unwrap();
    tls.reader().read_exact(&mut message).unwrap();
    assert_eq!(message, MESSAGE);
    assert!(!relay.join().unwrap().windows(8).any(|seen| MESSAGE.windows(8).any(|part| part == seen)));
}
