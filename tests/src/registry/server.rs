//! A web server whose handler writes to the socket itself, so that it can break any rule. One request to a connection.

use std::{
    collections::BTreeMap,
    io::{self, BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    thread::{self, JoinHandle},
};

const TLS_HANDSHAKE: u8 = 0x16;

#[derive(Clone, Debug)]
pub struct Request {
    /// How many came before it.
    pub number: usize,
    pub method: String,
    pub target: String,
    pub body: String,
    headers: BTreeMap<String, String>,
}

impl Request {
    /// `name` is in lower case.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(String::as_str)
    }

    /// Where its Range starts.
    pub fn offset(&self) -> Option<usize> {
        self.header("range")?.strip_prefix("bytes=")?.strip_suffix('-')?.parse().ok()
    }
}

pub struct Server {
    address: String,
    requests: Arc<Mutex<Vec<Request>>>,
    is_closing: Arc<AtomicBool>,
    listener: Option<JoinHandle<()>>,
}

impl Server {
    pub fn start(handler: impl Fn(&Request, &mut TcpStream) -> io::Result<()> + Send + Sync + 'static) -> Self {
        let socket = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = socket.local_addr().unwrap().to_string();
        let (requests, is_closing) = (Arc::<Mutex<Vec<Request>>>::default(), Arc::new(AtomicBool::new(false)));
        let (log, flag, handler) = (requests.clone(), is_closing.clone(), Arc::new(handler));
        let listener = thread::spawn(move || {
            for mut stream in socket.incoming().flatten().take_while(|_| !flag.load(Ordering::SeqCst)) {
                let (log, handler) = (log.clone(), handler.clone());
                thread::spawn(move || match read_request(&stream, &log) {
                    Some(request) => handler(&request, &mut stream),
                    None => reply(&mut stream, 400, &[], b""),
                });
            }
        });
        Self { address, requests, is_closing, listener: Some(listener) }
    }

    /// `127.0.0.1:PORT`.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// Of its root, with the closing slash.
    pub fn url(&self) -> String {
        format!("http://{}/", self.address)
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.is_closing.store(true, Ordering::SeqCst);
        if let (Ok(_wakes_it), Some(listener)) = (TcpStream::connect(&self.address), self.listener.take()) {
            let _ = listener.join();
        }
    }
}

fn read_request(stream: &TcpStream, log: &Mutex<Vec<Request>>) -> Option<Request> {
    let mut reader = BufReader::new(stream);
    reader.fill_buf().ok()?.first().filter(|first| **first != TLS_HANDSHAKE)?;
    let mut lines = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let first = lines.next()?;
    let (method, rest) = first.split_once(' ')?;
    let (target, _version) = rest.split_once(' ')?;
    let header = |line: String| line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned()));
    let headers: BTreeMap<_, _> = lines.filter_map(header).collect();
    let mut body = String::new();
    reader
        .take(headers.get("content-length").map_or(0, |length| length.parse().unwrap()))
        .read_to_string(&mut body)
        .ok()?;
    let mut log = log.lock().unwrap();
    let request = Request { number: log.len(), method: method.into(), target: target.into(), body, headers };
    log.push(request.clone());
    Some(request)
}

/// Each header is a whole line, such as `ETag: "1"`.
pub fn reply_head(stream: &mut TcpStream, status: u16, headers: &[&str], length: Option<u64>) -> io::Result<()> {
    let length = length.map(|length| format!("Content-Length: {length}"));
    let lines: String = headers.iter().copied().chain(length.as_deref()).flat_map(|line| [line, "\r\n"]).collect();
    stream.write_all(format!("HTTP/1.1 {status} Test\r\nConnection: close\r\n{lines}\r\n").as_bytes())
}

pub fn reply(stream: &mut TcpStream, status: u16, headers: &[&str], body: &[u8]) -> io::Result<()> {
    reply_head(stream, status, headers, Some(body.len() as u64))?;
    stream.write_all(body)
}
