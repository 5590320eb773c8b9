//! Serves `/metrics` and `/healthz`.

use std::{convert::Infallible, sync::Arc, time::Duration};

use http_body_util::Full;
use hyper::{
    Response, StatusCode,
    body::Bytes,
    header::{CONTENT_TYPE, HeaderValue},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use tokio::{net::TcpListener, sync::Semaphore};

/// Anyone who can connect must not be able to use up the program's file descriptors.
const MAX_CONNECTIONS: usize = 32;
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(10);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const PLAIN: &str = "text/plain; charset=utf-8";

/// A program whose metrics and health are served.
pub trait Observable: Send + Sync + 'static {
    fn metrics(&self) -> Result<String, std::fmt::Error>;
    /// What keeps the program from doing its job. `/healthz` answers 503 unless this is empty.
    fn problems(&self) -> Vec<String>;
}

pub async fn serve(listener: TcpListener, program: Arc<dyn Observable>) {
    let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(permit) = permits.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(200)).await;
            continue;
        };
        let program = program.clone();
        let service = service_fn(move |request| {
            std::future::ready(Ok::<_, Infallible>(respond(&*program, request.uri().path())))
        });
        let connection = http1::Builder::new()
            .keep_alive(false)
            .max_buf_size(16 * 1024)
            .serve_connection(TokioIo::new(stream), service);
        tokio::spawn(async move {
            let result = tokio::time::timeout(CONNECTION_TIMEOUT, connection).await;
            drop(permit);
            result
        });
    }
}

fn respond(program: &dyn Observable, path: &str) -> Response<Full<Bytes>> {
    let (status, content_type, body) = match path {
        "/metrics" => match program.metrics() {
            Ok(text) => (StatusCode::OK, OPEN_METRICS, text),
            Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, PLAIN, format!("{error}\n")),
        },
        "/healthz" => {
            let problems = program.problems();
            if problems.is_empty() {
                (StatusCode::OK, PLAIN, "ok\n".into())
            } else {
                (StatusCode::SERVICE_UNAVAILABLE, PLAIN, problems.join("\n") + "\n")
            }
        }
        _ => (StatusCode::NOT_FOUND, PLAIN, "try /metrics or /healthz\n".into()),
    };
    let mut response = Response::new(Full::from(body));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
