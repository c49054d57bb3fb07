//! Answers HTTP requests for the latest metrics, with bounded memory and time for each client.

use crate::views::prometheus;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use std::collections::VecDeque;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;
use std::{future, io, thread};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio::time;

/// One more closes the oldest, so that idle clients cannot keep a scraper out.
const MAX_CONNECTIONS: usize = 64;
const MAX_CONNECTION: Duration = Duration::from_secs(60);
const MAX_HEAD: usize = 16 * 1024;

/// The text that the next scrape gets.
#[derive(Clone, Default)]
pub struct Latest(Arc<Mutex<String>>);

impl Latest {
    pub fn set(&self, text: String) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = text;
    }

    fn answer<B>(&self, request: &Request<B>) -> Response<String> {
        let mut response = Response::new("kerntally answers only GET /metrics\n".to_owned());
        match (request.method(), request.uri().path()) {
            (&Method::GET | &Method::HEAD, "/metrics") => {
                *response.body_mut() =
                    self.0.lock().unwrap_or_else(PoisonError::into_inner).clone();
            }
            _ => *response.status_mut() = StatusCode::NOT_FOUND,
        }
        let kind = HeaderValue::from_static(prometheus::CONTENT_TYPE);
        response.headers_mut().insert(CONTENT_TYPE, kind);
        response
    }
}

/// Answers on a thread of its own, until the process ends.
pub fn listen(address: &str, latest: Latest) -> io::Result<SocketAddr> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let listener = runtime.block_on(TcpListener::bind(address))?;
    let bound = listener.local_addr()?;
    thread::Builder::new().spawn(move || runtime.block_on(accept(listener, latest)))?;
    Ok(bound)
}

async fn accept(listener: TcpListener, latest: Latest) {
    let mut open: VecDeque<JoinHandle<()>> = VecDeque::new();
    loop {
        let accepted = listener.accept().await;
        open.retain(|it| !it.is_finished());
        // An error may mean that no file descriptor is left.
        if (open.len() >= MAX_CONNECTIONS || accepted.is_err())
            && let Some(oldest) = &open.pop_front()
        {
            oldest.abort();
        }
        match accepted {
            Ok((stream, _)) => open.push_back(tokio::spawn(converse(stream, latest.clone()))),
            Err(_) => time::sleep(Duration::from_millis(100)).await,
        }
    }
}

async fn converse(stream: TcpStream, latest: Latest) {
    let service = service_fn(|request| future::ready(Ok::<_, Infallible>(latest.answer(&request))));
    let connection = http1::Builder::new()
        .keep_alive(false)
        .half_close(true)
        .max_buf_size(MAX_HEAD)
        .serve_connection(TokioIo::new(stream), service);
    // A client that has gone, or that speaks no HTTP, is its own concern.
    let _ = time::timeout(MAX_CONNECTION, connection).await;
}
