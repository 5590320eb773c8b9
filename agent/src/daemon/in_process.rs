//! An agent that shares its process with many others, in a benchmark or a simulation.

use std::{
    pin::Pin,
    sync::{Arc, mpsc},
};

use super::{
    Error, Options,
    agent::Message,
    assembly::{Assembly, Environment},
};
use crate::{detect::Signatures, simulator::Simulator};

type Task = Pin<Box<dyn Future<Output = ()> + Send>>;

/// What the caller supplies in place of a kubeconfig, a host, signature files and a tokio runtime. The host can only
/// be a simulated one.
pub struct Injected {
    pub client: kube::Client,
    pub simulator: Simulator,
    pub signatures: Arc<Signatures>,
    pub spawn: Box<dyn Fn(Task) + Send>,
}

/// An agent that has yet to start. Its inbox exists already, so that `stopper` can be called before `run`.
pub struct InProcessAgent {
    inbox: mpsc::Sender<Message>,
    messages: mpsc::Receiver<Message>,
}

impl Default for InProcessAgent {
    fn default() -> Self {
        let (inbox, messages) = mpsc::channel();
        Self { inbox, messages }
    }
}

impl InProcessAgent {
    /// Returns a function that stops the agent as SIGTERM does.
    pub fn stopper(&self) -> impl Fn() + use<> {
        let inbox = self.inbox.clone();
        move || drop(inbox.send(Message::Stop))
    }

    /// Returns when the agent has stopped, or its host is going down.
    pub fn run(self, options: &Options, injected: &Injected) -> Result<(), Error> {
        let assembly =
            Assembly { options, environment: Environment::Injected(injected), inbox: &self.inbox, serves_http: false };
        assembly.assemble(self.messages)?.run();
        Ok(())
    }
}
