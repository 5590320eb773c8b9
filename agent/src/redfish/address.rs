//! Where a BMC is, and which links stay on it.

use std::{
    fmt,
    net::{IpAddr, Ipv6Addr},
};

use reqwest::Url;

use super::Identity;
use crate::secrets::Secret;

/// The only host name that counts as loopback. The client pins it to the loopback addresses, so no resolver is asked.
pub const LOCALHOST: &str = "localhost";
const ROOT: &str = "/redfish/v1/";

#[derive(Debug)]
pub struct Address {
    pub root: Url,
}

/// The secret's key that holds the address of this node's BMC, and that key's value. A key for the node comes first.
pub fn find_in_secret(secret: &Secret, node_name: &str) -> Result<Option<(String, String)>, String> {
    for key in [format!("address.{node_name}"), "address".into()] {
        if let Some(text) = secret.get(&key)? {
            return Ok(Some((key, text)));
        }
    }
    Ok(None)
}

impl Address {
    pub fn of(secret: &Secret, host: &Identity) -> Result<Self, String> {
        let name = &secret.name;
        let node = &host.node_name;
        let (key, text) = find_in_secret(secret, node)?
            .ok_or_else(|| format!("secret {name} names no BMC; add the key address, or address.{node}"))?;
        Self::parse(&text, host).map_err(|problem| format!("{key} in secret {name} {problem}"))
    }

    /// Parses an address as an operator wrote it. No error quotes the text, which may hold a password.
    fn parse(text: &str, host: &Identity) -> Result<Self, &'static str> {
        const MALFORMED: &str = "is not a BMC's address; write HOST, HOST:PORT or https://HOST:PORT";
        let text = text.trim().replace("{node}", &host.node_name);
        if text.contains('@') {
            return Err("holds credentials; move them to the keys username and password");
        }
        // The URL parser would drop a line break, and so join two addresses into a third.
        if text.contains(|letter: char| letter.is_whitespace() || letter.is_control() || "{}\\?#".contains(letter)) {
            return Err(MALFORMED);
        }
        let text = match text.parse::<Ipv6Addr>() {
            Ok(address) => format!("https://[{address}]"),
            Err(_) if text.contains("://") => text,
            Err(_) => format!("https://{text}"),
        };
        let mut root = Url::parse(&text).map_err(|_| MALFORMED)?;
        let has_plain_path = matches!(root.path().trim_end_matches('/'), "" | "/redfish/v1");
        if !has_plain_path || !matches!(root.scheme(), "http" | "https") {
            return Err(MALFORMED);
        }
        if host.is_simulated && !is_loopback(&root) {
            return Err("is not on loopback, and a simulated host may reach no real BMC; use an emulator on 127.0.0.1");
        }
        if root.scheme() == "http" && !is_loopback(&root) {
            return Err("would send the password in the clear; use https://");
        }
        root.set_path(ROOT);
        Ok(Self { root })
    }

    /// The URL that `link` leads to from `base`, unless the link is empty, has credentials, or leads to another scheme,
    /// host or port.
    pub fn resolve(&self, base: &Url, link: &str) -> Option<Url> {
        if link.trim().is_empty() {
            return None;
        }
        let url = base.join(link).ok()?;
        let is_same_origin = url.scheme() == self.root.scheme() && url.origin() == self.root.origin();
        let has_credentials = !url.username().is_empty() || url.password().is_some();
        (is_same_origin && !has_credentials).then_some(url)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.root.authority())
    }
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default();
    host == LOCALHOST || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use proptest::prelude::*;

    use super::*;

    fn parse(text: &str, is_simulated: bool) -> Result<Address, &'static str> {
        Address::parse(text, &Identity { node_name: "gpu-7".into(), uuid: None, serial: None, is_simulated })
    }

    #[test]
    fn each_way_to_write_an_address_leads_to_the_service_root() {
        for (text, origin) in [
            ("bmc.example", "https://bmc.example"),
            (" {node}-bmc.example:8443 ", "https://gpu-7-bmc.example:8443"),
            ("HTTPS://192.0.2.1/redfish/v1", "https://192.0.2.1"),
            ("192.0.2.1/redfish/v1/", "https://192.0.2.1"),
            ("2001:db8::1", "https://[2001:db8::1]"),
            ("http://[::1]:8000/", "http://[::1]:8000"),
            ("http://localhost:8000", "http://localhost:8000"),
        ] {
            assert_eq!(parse(text, false).unwrap().root.as_str(), format!("{origin}{ROOT}"));
        }
    }

    #[test]
    fn a_doubtful_address_is_refused() {
        for text in ["", "a\nb", "{nodes}.example", "ipmi://a", "a/redfish/v1/Systems/1", "a?b", "a:b", "http://a"] {
            assert!(parse(text, false).is_err(), "{text}");
        }
        assert!(parse("https://root:secret@bmc.example", false).unwrap_err().contains("holds credentials"));
    }

    #[test]
    fn a_name_that_only_looks_like_loopback_is_not() {
        for text in ["localhost.example", "127.0.0.1.example", "a.localhost", "0.0.0.0", "::", "::ffff:192.0.2.1"] {
            assert!(parse(text, true).unwrap_err().contains("simulated"), "{text}");
        }
    }

    #[test]
    fn a_link_is_followed_only_on_the_same_scheme_host_and_port() {
        let address = parse("bmc.example", false).unwrap();
        for link in ["/a", "a", "https://BMC.example:443/a"] {
            assert!(address.resolve(&address.root, link).is_some(), "{link}");
        }
        let own_host = ["http://bmc.example/", "//bmc.example:444/", "//a@bmc.example/", "blob:https://bmc.example/"];
        for link in own_host.into_iter().chain(["", "//other.example/a", "/\\other.example"]) {
            assert_eq!(address.resolve(&address.root, link), None, "{link}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_rehearsal_and_plain_http_get_loopback_alone(first in prop_oneof![Just(127), 0..=255u8], rest: [u8; 3]) {
            let address = Ipv4Addr::new(first, rest[0], rest[1], rest[2]);
            for host in [address.to_string(), address.to_bits().to_string()] {
                prop_assert!(parse(&host, false).is_ok());
                prop_assert_eq!(parse(&host, true).is_ok(), first == 127);
                prop_assert_eq!(parse(&format!("http://{host}"), false).is_ok(), first == 127);
            }
        }

        #[test]
        fn whatever_is_accepted_is_a_bare_service_root(text in r"(https?://)?[a-c0-9.:/@?#\[\]%é ]{0,8}") {
            if let Ok(Address { root }) = parse(&text, false) {
                prop_assert_eq!(root.to_string(), format!("{}{ROOT}", root.origin().ascii_serialization()));
                prop_assert!(root.scheme() == "https" || is_loopback(&root));
            }
        }
    }
}
