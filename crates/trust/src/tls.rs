//! TLS 1.3 between holders of a secret.
//!
//! There are no certificates. Each end's Ed25519 key is derived from the secret and this connection's challenges, so
//! each knows the one raw public key (RFC 7250) that it may accept from the other.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{AlwaysResolvesClientRawPublicKeys, Resumption};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms, ring, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, UnixTime};
use rustls::server::AlwaysResolvesServerRawPublicKeys;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::sign::CertifiedKey;
use rustls::{
    CertificateError, ClientConfig, ClientConnection, Connection, DigitallySignedStruct, DistinguishedName, Error,
    ServerConfig, ServerConnection, SignatureScheme,
};

use crate::Secret;
use crate::handshake::Role;

/// What precedes the seed of an Ed25519 key in PKCS #8 (RFC 8410, section 7).
const ED25519_PREFIX: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";

/// One end of a connection whose TLS handshake has yet to run.
pub fn start(secret: &Secret, role: Role, transcript: &[&[u8]]) -> Result<Connection, Error> {
    // Where the processor has AES instructions, this is the fastest suite.
    let cipher_suites = vec![ring::cipher_suite::TLS13_AES_128_GCM_SHA256];
    #[allow(deprecated, reason = "the post-quantum provider needs a large C library; docs/workers.md says so")]
    let provider = Arc::new(CryptoProvider { cipher_suites, ..ring::default_provider() });
    let key_of = |role: Role| {
        let der = [ED25519_PREFIX, &secret.sign("key", role.name(), transcript)].concat();
        let key = provider.key_provider.load_private_key(PrivatePkcs8KeyDer::from(der).into())?;
        let public = key.public_key().ok_or(Error::NoCertificatesPresented)?.to_vec();
        Ok::<_, Error>(CertifiedKey::new(vec![public.into()], key))
    };
    let ours = Arc::new(key_of(role)?);
    let theirs = key_of(role.other())?.cert.remove(0);
    let verifier = Arc::new(OnlyKey { key: theirs, algorithms: provider.signature_verification_algorithms });
    let versions = &[&rustls::version::TLS13];
    Ok(match role {
        Role::Client => {
            let mut config = ClientConfig::builder_with_provider(provider)
                .with_protocol_versions(versions)?
                .dangerous()
                .with_custom_certificate_verifier(verifier)
                .with_client_cert_resolver(Arc::new(AlwaysResolvesClientRawPublicKeys::new(ours)));
            config.resumption = Resumption::disabled();
            ClientConnection::new(Arc::new(config), ServerName::from(std::net::Ipv4Addr::UNSPECIFIED))?.into()
        }
        Role::Server => {
            let mut config = ServerConfig::builder_with_provider(provider)
                .with_protocol_versions(versions)?
                .with_client_cert_verifier(verifier)
                .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(ours)));
            config.send_tls13_tickets = 0;
            ServerConnection::new(Arc::new(config))?.into()
        }
    })
}

#[derive(Debug)]
struct OnlyKey {
    key: CertificateDer<'static>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl OnlyKey {
    fn check(&self, presented: &CertificateDer) -> Result<(), Error> {
        if *presented == self.key { Ok(()) } else { Err(CertificateError::UnknownIssuer.into()) }
    }
}

/// The methods that rustls asks of the verifiers of both ends.
macro_rules! verify_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            Err(rustls::PeerIncompatible::Tls12NotOffered.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            _: &CertificateDer,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            verify_tls13_signature_with_raw_key(message, &self.key.as_ref().into(), signature, &self.algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ED25519]
        }

        fn requires_raw_public_keys(&self) -> bool {
            true
        }
    };
}

impl ServerCertVerifier for OnlyKey {
    fn verify_server_cert(
        &self,
        presented: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.check(presented).map(|()| ServerCertVerified::assertion())
    }

    verify_signatures!();
}

impl ClientCertVerifier for OnlyKey {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        presented: &CertificateDer,
        _: &[CertificateDer],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.check(presented).map(|()| ClientCertVerified::assertion())
    }

    verify_signatures!();
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shake(client: (&str, &[u8]), server: (&str, &[u8])) -> Result<(), Error> {
        let mut ends = [(client, Role::Client), (server, Role::Server)].map(|((text, transcript), role)| {
            start(&Secret::from_text(text.repeat(32), "a test").unwrap(), role, &[transcript]).unwrap()
        });
        while ends.iter().any(|end| end.is_handshaking()) {
            let mut bytes = Vec::new();
            ends[0].write_tls(&mut bytes).unwrap();
            ends[1].read_tls(&mut &bytes[..]).unwrap();
            ends[1].process_new_packets()?;
            ends.reverse();
        }
        Ok(())
    }

    #[test]
    fn only_the_same_secret_and_challenges_give_a_session() {
        assert_eq!(shake(("a", b"1"), ("a", b"1")), Ok(()));
        assert_eq!(shake(("a", b"1"), ("b", b"1")), Err(CertificateError::UnknownIssuer.into()));
        assert_eq!(shake(("a", b"1"), ("a", b"2")), Err(CertificateError::UnknownIssuer.into()));
    }
}
