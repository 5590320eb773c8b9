//! Agrees on a bootstrap token with the gate by an exchange of keys, so that no resource or file ever holds the token.

use defib_common::{
    bootstrap::{KeyShare, Token},
    resources::Join,
};

pub enum Handshake {
    /// The agent has made a key, and waits for the gate's.
    Offered(KeyShare),
    Agreed {
        agent_key: String,
        gate_key: String,
        token: Token,
    },
}

impl Handshake {
    pub fn agent_key(&self) -> &String {
        match self {
            Self::Offered(share) => &share.public,
            Self::Agreed { agent_key, .. } => agent_key,
        }
    }

    /// The agreed token, if `join` names the two keys that the token came from.
    pub fn token_for(&self, join: &Join) -> Option<&Token> {
        match self {
            Self::Agreed { agent_key, gate_key, token }
                if *agent_key == join.agent_key && *gate_key == join.gate_key =>
            {
                Some(token)
            }
            _ => None,
        }
    }

    /// Moves the exchange on by the gate's answer in `join`. An agent key is used once, so a second, different answer
    /// to the same key starts a new exchange. Returns `None` if no key can be generated.
    pub fn advance(earlier: Option<Self>, join: Option<&Join>) -> Option<Self> {
        let answer = join.filter(|join| Some(&join.agent_key) == earlier.as_ref().map(Self::agent_key)).cloned();
        let next = match (earlier, answer) {
            (Some(Self::Offered(share)), Some(Join { agent_key, gate_key, .. })) => {
                share.agree(&gate_key).map(|token| Self::Agreed { agent_key, gate_key, token })
            }
            (Some(Self::Agreed { gate_key, .. }), Some(join)) if join.gate_key != gate_key => None,
            (earlier, _) => earlier,
        };
        next.or_else(|| KeyShare::generate().map(Self::Offered))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_answer_to_one_key_calls_for_a_new_key() {
        let answer = |agent_key: &String| {
            let gate_key = KeyShare::generate().unwrap().public;
            Join { agent_key: agent_key.clone(), gate_key, ..Join::default() }
        };
        let offered = Handshake::advance(None, None).unwrap();
        let (key, first) = (offered.agent_key().clone(), answer(offered.agent_key()));
        let agreed = Handshake::advance(Handshake::advance(Some(offered), Some(&first)), Some(&first));
        assert!(matches!(&agreed, Some(Handshake::Agreed { gate_key, .. }) if *gate_key == first.gate_key));
        let next = Handshake::advance(agreed, Some(&answer(&key)));
        assert!(matches!(&next, Some(Handshake::Offered(share)) if share.public != key));
    }
}
