//! The gRPC service: `rpc Talk(stream Frame) returns (stream Frame)`, called once on each connection.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use http::uri::{PathAndQuery, Uri};
use hyper::body::Incoming;
use hyper::client::conn::http2::SendRequest;
use hyper::rt::Executor;
use tokio_stream::{Stream, StreamExt};
use tonic::body::Body;
use tonic::server::StreamingService;
use tonic::{Request, Response, Status, Streaming};
use tonic_prost::ProstCodec;

use super::Side;
use super::engine::Spawner;
use super::frames::{CHUNK_BYTES, Frame, MAX_FRAME_BYTES};
use super::mail::Mail;
use super::socket::Socket;

const TALK: &str = "/ringstep.Worker/Talk";

/// The bytes that may be on their way: enough for 25 Gbit/s over a round trip of 5 ms.
const WINDOW_BYTES: u32 = 16 << 20;
/// Lets a chunk travel as one frame of HTTP/2.
const HTTP_FRAME_BYTES: u32 = 2 * CHUNK_BYTES as u32;

/// Whatever ends the stream, HTTP/2's account of it tells users nothing more.
const ENDED: &str = "the connection has ended";

pub fn start(side: Side, socket: Socket, mail: Arc<Mail>, spawner: Spawner) {
    let talk = Talk { mail: mail.clone(), spawner: spawner.clone() };
    spawner.execute(async move {
        match side {
            Side::Client => _ = talk.call(socket).await,
            Side::Server => talk.serve(socket).await,
        }
        mail.fail(ENDED);
    });
}

#[derive(Clone)]
struct Talk {
    mail: Arc<Mail>,
    spawner: Spawner,
}

impl Talk {
    async fn call(self, socket: Socket) -> Option<()> {
        let handshake = hyper::client::conn::http2::Builder::new(self.spawner.clone())
            .initial_stream_window_size(WINDOW_BYTES)
            .initial_connection_window_size(WINDOW_BYTES)
            .max_frame_size(HTTP_FRAME_BYTES)
            .handshake(socket);
        let (sender, connection) = handshake.await.ok()?;
        self.spawner.execute(connection);
        let mut client = tonic::client::Grpc::with_origin(Channel(sender), Uri::from_static("http://ringstep"))
            .max_decoding_message_size(MAX_FRAME_BYTES);
        client.ready().await.ok()?;
        let (request, path) = (Request::new(Outgoing(self.mail.clone())), PathAndQuery::from_static(TALK));
        let response = client.streaming(request, path, ProstCodec::default()).await.ok()?;
        receive(response.into_inner(), self.mail).await;
        Some(())
    }

    async fn serve(self, socket: Socket) {
        let spawner = self.spawner.clone();
        let service = hyper::service::service_fn(move |request| self.clone().respond(request));
        let connection = hyper::server::conn::http2::Builder::new(spawner)
            .initial_stream_window_size(WINDOW_BYTES)
            .initial_connection_window_size(WINDOW_BYTES)
            .max_frame_size(HTTP_FRAME_BYTES)
            .max_concurrent_streams(1)
            .serve_connection(socket, service);
        _ = connection.await;
    }

    async fn respond(self, request: http::Request<Incoming>) -> Result<http::Response<Body>, Infallible> {
        if request.uri().path() != TALK {
            return Ok(Status::unimplemented(format!("the only method is {TALK}")).into_http());
        }
        let mut server =
            tonic::server::Grpc::new(ProstCodec::<Frame, Frame>::default()).max_decoding_message_size(MAX_FRAME_BYTES);
        Ok(server.streaming(self, request).await)
    }
}

impl StreamingService<Frame> for Talk {
    type Response = Frame;
    type ResponseStream = Pin<Box<dyn Stream<Item = Result<Frame, Status>> + Send>>;
    type Future = Ready<Result<Response<Self::ResponseStream>, Status>>;

    fn call(&mut self, request: Request<Streaming<Frame>>) -> Self::Future {
        self.spawner.execute(receive(request.into_inner(), self.mail.clone()));
        let frames: Self::ResponseStream = Box::pin(Outgoing(self.mail.clone()).map(Ok));
        ready(Ok(Response::new(frames)))
    }
}

async fn receive(mut frames: Streaming<Frame>, mail: Arc<Mail>) {
    loop {
        match frames.message().await {
            Ok(Some(frame)) => mail.receive(frame),
            Err(status) if status.code() == tonic::Code::OutOfRange => return mail.fail(status.message()),
            _ => return mail.fail(ENDED),
        }
    }
}

struct Outgoing(Arc<Mail>);

impl Stream for Outgoing {
    type Item = Frame;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context) -> Poll<Option<Frame>> {
        self.0.next_frame(cx.waker()).map(Some)
    }
}

/// One HTTP/2 connection, as tonic's client wants it.
struct Channel(SendRequest<Body>);

impl tower_service::Service<http::Request<Body>> for Channel {
    type Response = http::Response<Incoming>;
    type Error = hyper::Error;
    type Future = Pin<Box<dyn Future<Output = hyper::Result<Self::Response>> + Send>>;

    fn poll_ready(&mut self, cx: &mut Context) -> Poll<hyper::Result<()>> {
        self.0.poll_ready(cx)
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        Box::pin(self.0.send_request(request))
    }
}
