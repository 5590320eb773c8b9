//! Routes the socket's commands, and answers each once its effect shows.

use defib_common::{
    resources::{NodeStatus, RequestAction, RequestSpec},
    socket::{Command, Coverage, Receipt, Refusal, Reply},
};
use jiff::Timestamp;
use tokio::sync::oneshot;

use super::{LocalGate, socket::SocketRequest};

/// A client of the socket that waits for the reply to its command.
pub struct Caller {
    reply: oneshot::Sender<Reply>,
    awaited: Awaited,
}

/// What a caller's reply waits for.
enum Awaited {
    /// The gate has carried out or refused the command itself, with this outcome.
    Nothing(Result<Receipt, Refusal>),
    /// The agent's answer to the order of this name.
    Order(String),
}

impl LocalGate {
    /// Carries out a command, or passes it to the agent as an order. `answer_callers` sends the reply later.
    pub(super) fn admit(
        &mut self,
        SocketRequest { command, caller, reply }: SocketRequest,
        status: &NodeStatus,
        now: Timestamp,
    ) {
        let awaited = match command {
            Command::Approve { terms, dry_run } => Awaited::Nothing(self.approve(terms, &caller, dry_run, status, now)),
            Command::Revoke { approval_id } => Awaited::Nothing(self.revoke(&approval_id, &caller, status)),
            Command::Steer { kind, name, steering } => Awaited::Nothing(self.steer(kind, &name, steering, &caller)),
            Command::ReleaseHolds => Awaited::Nothing(self.release_holds(&caller, now)),
            Command::Request(request) => {
                let request = RequestSpec { requested_by: Some(caller), released_by: None, ..request };
                match request.action {
                    RequestAction::Hold => Awaited::Nothing(self.hold(request)),
                    _ => match self.order(request, status) {
                        Ok(name) => Awaited::Order(name),
                        Err(refusal) => Awaited::Nothing(Err(refusal)),
                    },
                }
            }
        };
        self.callers.push(Caller { reply, awaited });
    }

    pub(super) fn answer_callers(&mut self, status: &NodeStatus) {
        for Caller { reply, awaited } in std::mem::take(&mut self.callers) {
            let outcome = match awaited {
                Awaited::Nothing(outcome) => outcome,
                Awaited::Order(name) => {
                    let Some(result) = status.order_results.iter().find(|result| result.name == name) else {
                        self.callers.push(Caller { reply, awaited: Awaited::Order(name) });
                        continue;
                    };
                    self.pending.retain(|order| order.name != name);
                    let events = result.event_id.iter().filter_map(|id| status.event(id)).map(Coverage::of).collect();
                    let receipt = Receipt { message: result.message.clone(), approval_id: None, events };
                    if result.done { Ok(receipt) } else { Err(Refusal::Failed(receipt.message)) }
                }
            };
            // The caller may have hung up.
            drop(reply.send(outcome.map_or_else(Reply::Refused, Reply::Done)));
        }
    }
}
