//! The socket that the `defib` command talks to. Only root may use it, or the user whose agent it is.

use std::{
    fs, io,
    os::unix::fs::{FileTypeExt, PermissionsExt},
    path::Path,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, bail};
use defib_common::{
    clock,
    socket::{Call, Command, Refusal, Reply, Snapshot},
};
use nix::unistd::{Uid, User, geteuid};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{UnixListener, UnixStream, unix::UCred},
    sync::{oneshot, watch},
};

use super::HistoryFile;

/// A command is a few hundred bytes.
const MAX_CALL_BYTES: u64 = 64 * 1024;
/// How long a client may take to send its call.
const CALL_LIMIT: Duration = Duration::from_secs(10);

/// A command on its way from the socket to the agent's thread.
pub struct SocketRequest {
    pub command: Command,
    /// The name of the user who sent the command.
    pub caller: String,
    pub reply: oneshot::Sender<Reply>,
}

pub type RequestSender = Arc<dyn Fn(SocketRequest) + Send + Sync>;

/// Listens on `path`, and replaces a socket there that nobody listens on any more.
pub fn bind(path: &Path) -> anyhow::Result<std::os::unix::net::UnixListener> {
    if let Ok(existing) = fs::symlink_metadata(path) {
        if !existing.file_type().is_socket() {
            bail!("{} exists and is not a socket; choose another --socket", path.display());
        }
        if std::os::unix::net::UnixStream::connect(path).is_ok() {
            bail!("another agent is listening on {}; stop it, or choose another --socket", path.display());
        }
    }
    let listen = || {
        fs::create_dir_all(path.parent().unwrap_or(Path::new(".")))?;
        if let Err(error) = fs::remove_file(path)
            && error.kind() != io::ErrorKind::NotFound
        {
            return Err(error);
        }
        let listener = std::os::unix::net::UnixListener::bind(path)?;
        fs::set_permissions(path, fs::Permissions::from_mode(0o600))?;
        listener.set_nonblocking(true).map(|()| listener)
    };
    listen().with_context(|| format!("cannot listen on {}; run as root, or choose another --socket", path.display()))
}

pub async fn serve(
    listener: UnixListener,
    request_sender: RequestSender,
    snapshots: watch::Receiver<Arc<Snapshot>>,
    history: HistoryFile,
) {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                drop(tokio::spawn(serve_connection(stream, request_sender.clone(), snapshots.clone(), history.clone())))
            }
            // The process is most likely out of file descriptors, so wait for some to be closed.
            Err(_) => tokio::time::sleep(Duration::from_millis(200)).await,
        }
    }
}

async fn serve_connection(
    mut stream: UnixStream,
    request_sender: RequestSender,
    mut snapshots: watch::Receiver<Arc<Snapshot>>,
    history: HistoryFile,
) -> io::Result<()> {
    let peer = stream.peer_cred()?;
    let (reader, mut writer) = stream.split();
    let mut reader = BufReader::new(reader.take(MAX_CALL_BYTES));
    let mut send =
        async |reply: Reply| writer.write_all(format!("{}\n", serde_json::to_string(&reply)?).as_bytes()).await;
    let mut line = Vec::new();
    tokio::time::timeout(CALL_LIMIT, reader.read_until(b'\n', &mut line)).await??;

    // The socket's mode keeps other users out too, but someone may have changed the mode.
    if peer.uid() != 0 && peer.uid() != geteuid().as_raw() {
        return send(Reply::Refused(Refusal::Failed("only root may talk to the agent; use sudo".into()))).await;
    }
    match serde_json::from_slice(&line) {
        Ok(Call::Command(command)) => {
            let (reply, answer) = oneshot::channel();
            request_sender(SocketRequest { command: *command, caller: caller_name(&peer), reply });
            let stopping = |_| Reply::Refused(Refusal::Failed("the agent is stopping".into()));
            let reply = answer.await.unwrap_or_else(stopping);
            send(reply).await
        }
        Ok(Call::Time) => send(Reply::Time(clock::now())).await,
        Ok(Call::History) => {
            let refusal = |error| Refusal::Failed(format!("cannot read {}: {error}", history.path().display()));
            send(history.read().map_err(refusal).map_or_else(Reply::Refused, Reply::History)).await
        }
        Ok(Call::Watch) => {
            let mut snapshot = with_past_approvals(&snapshots.borrow_and_update());
            loop {
                send(Reply::Snapshot(snapshot.into())).await?;
                tokio::select! {
                    changed = snapshots.changed() => changed.map_err(io::Error::other)?,
                    _ = reader.read_u8() => return Ok(()),
                }
                snapshot = Snapshot::clone(&snapshots.borrow_and_update());
            }
        }
        Err(error) => {
            let message =
                format!("the agent does not understand the command ({error}); use a defib of the agent's version");
            send(Reply::Refused(Refusal::BadInput(message))).await
        }
    }
}

fn with_past_approvals(snapshot: &Snapshot) -> Snapshot {
    let mut whole = snapshot.clone();
    whole.approvals.extend(snapshot.past_approvals.iter().cloned());
    whole.approvals.sort_by_key(|report| report.approval.status.first_seen_at);
    whole
}

/// The caller's name, which comes from the kernel and never from the client. The login uid survives sudo, so it names
/// the person behind root.
fn caller_name(peer: &UCred) -> String {
    match login_uid(peer) {
        Some(login) if login != peer.uid() => format!("{} (as {})", user_name(login), user_name(peer.uid())),
        _ => user_name(peer.uid()),
    }
}

fn login_uid(peer: &UCred) -> Option<u32> {
    let text = fs::read_to_string(format!("/proc/{}/loginuid", peer.pid()?)).ok()?;
    // The kernel gives `u32::MAX` for a process that belongs to no login, such as a service.
    text.trim().parse().ok().filter(|&uid| uid != u32::MAX)
}

fn user_name(uid: u32) -> String {
    match User::from_uid(Uid::from_raw(uid)) {
        Ok(Some(user)) => user.name,
        Ok(None) | Err(_) => format!("uid {uid}"),
    }
}
