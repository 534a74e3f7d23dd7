//! Reading a `postgres://` URL, and the environment variables that fill it in, as libpq does.
//!
//! No error quotes the URL. Nor does sqlx get to see a parameter that it would log for being unknown.

use std::{collections::HashMap, env, net::IpAddr, time::Duration};

use percent_encoding::percent_decode_str;
use sqlx::{ConnectOptions, postgres::PgConnectOptions};

use crate::sql::OpenError;

/// Each with the variable that stands in for it. Those with none are read by sqlx, but for the two of our own.
const PARAMETERS: [(&str, Option<&str>); 18] = [
    ("application_name", None),
    ("channel_binding", Some("PGCHANNELBINDING")),
    ("connect_timeout", Some("PGCONNECT_TIMEOUT")),
    ("dbname", None),
    ("direct_host", None),
    ("direct_port", None),
    ("gssencmode", Some("PGGSSENCMODE")),
    ("host", Some("PGHOST")),
    ("hostaddr", Some("PGHOSTADDR")),
    ("options", None),
    ("password", None),
    ("port", Some("PGPORT")),
    ("sslcert", Some("PGSSLCERT")),
    ("sslkey", Some("PGSSLKEY")),
    ("sslmode", Some("PGSSLMODE")),
    ("sslrootcert", Some("PGSSLROOTCERT")),
    ("target_session_attrs", Some("PGTARGETSESSIONATTRS")),
    ("user", None),
];

/// It has no `Debug`, since it holds the password.
pub(super) struct Parameters(HashMap<&'static str, String>);

/// One of a URL's hosts.
pub(super) struct Host {
    pub(super) options: PgConnectOptions,
    /// The name or IP address to dial; `None` for a Unix socket.
    pub(super) address: Option<String>,
}

impl Parameters {
    pub(super) fn of(url: &str) -> Result<Self, OpenError> {
        let rest = (url.strip_prefix("postgres://").or_else(|| url.strip_prefix("postgresql://")))
            .ok_or_else(|| refuse("must start with postgres://"))?;
        if rest.split_once(['/', '?', '#']).is_some_and(|(_, after_host)| after_host.contains('@')) {
            return Err(refuse(
                "has an @ after its host; percent-encode any @, /, ? or # in a name or password",
            ));
        }
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (rest, database) = rest.split_once('/').unwrap_or((rest, ""));
        let (login, addresses) = rest.rsplit_once('@').unwrap_or(("", rest));
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let (hosts, ports): (Vec<_>, Vec<_>) = addresses.split(',').map(host_and_port).unzip();
        let (hosts, ports) = (hosts.join(","), ports.join(","));

        let mut found = HashMap::new();
        let parts = [
            ("user", user),
            ("password", password),
            ("dbname", database),
            ("host", &hosts),
            ("port", &ports),
        ];
        for (name, text) in parts.into_iter().filter(|(_, text)| !text.trim_matches(',').is_empty()) {
            let text = percent_decode_str(text).decode_utf8().map_err(|_| refuse("is not UTF-8"))?;
            found.insert(name, text.into_owned());
        }
        // To libpq a plus sign is itself, and not a space.
        let names = PARAMETERS.map(|(name, _)| name);
        for (name, value) in form_urlencoded::parse(query.replace('+', "%2B").as_bytes()) {
            let unknown = || refuse(&format!("has a parameter other than {}", names.join(", ")));
            found.insert(names.into_iter().find(|known| *known == name).ok_or_else(unknown)?, value.into());
        }
        for (name, variable) in PARAMETERS {
            if let Some(value) = variable.and_then(|variable| env::var(variable).ok()) {
                found.entry(name).or_insert(value);
            }
        }
        let parameters = Self(found);
        if let Some(name) =
            ["channel_binding", "gssencmode"].into_iter().find(|name| parameters.get(name) == Some("require"))
        {
            return Err(refuse(&format!("or the environment requires {name}, which Weave does not have")));
        }
        match parameters.get("target_session_attrs") {
            None | Some("any" | "primary" | "read-write") => Ok(parameters),
            Some(_) => Err(refuse("has a target_session_attrs that rules out the primary")),
        }
    }

    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// The same for the way past a pooler, if the URL names one.
    pub(super) fn direct(&self) -> Option<Self> {
        let (host, port) = (self.get("direct_host"), self.get("direct_port"));
        host.or(port)?;
        let mut direct = self.0.clone();
        if let Some(host) = host {
            direct.remove("hostaddr");
            direct.extend([("host", host.into()), ("port", "5432".into())]);
        }
        direct.extend(port.map(|port| ("port", port.into())));
        Some(Self(direct))
    }

    /// How long one host may take. Zero, which libpq takes for no limit, gives `None`.
    pub(super) fn connect_timeout(&self) -> Result<Option<Duration>, OpenError> {
        let seconds = self.get("connect_timeout").map(str::parse::<u32>).transpose();
        let seconds = seconds.map_err(|_| refuse("has a connect_timeout that is not whole seconds"))?;
        Ok(seconds.filter(|seconds| *seconds > 0).map(|seconds| Duration::from_secs(seconds.into())))
    }

    pub(super) fn hosts(&self) -> Result<Vec<Host>, OpenError> {
        let list = |name| self.get(name).map_or(Vec::new(), |list| list.split(',').collect::<Vec<_>>());
        let (hosts, addresses, ports) = (list("host"), list("hostaddr"), list("port"));
        let count = hosts.len().max(addresses.len()).max(1);
        let lengths = [hosts.len(), addresses.len(), if ports.len() == 1 { count } else { ports.len() }];
        if lengths.iter().any(|length| ![0, count].contains(length)) {
            return Err(refuse("has lists of hosts, addresses and ports that differ in length"));
        }
        let host = |index| {
            let [host, address] = [&hosts, &addresses].map(|list| list.get(index).copied().unwrap_or(""));
            self.host(host, address, ports.get(index).or(ports.first()).copied().unwrap_or(""))
        };
        (0..count).map(host).collect()
    }

    fn host(&self, host: &str, address: &str, port: &str) -> Result<Host, OpenError> {
        let host = if host.is_empty() { address } else { host };
        // By way of a URL, since only that makes sqlx look this host up in the password file.
        let mut query = form_urlencoded::Serializer::new(String::new());
        let passed_on =
            PARAMETERS.iter().filter(|(name, variable)| variable.is_none() && !name.starts_with("direct_"));
        query.extend_pairs(passed_on.filter_map(|(name, _)| Some((name, self.get(name)?))));
        let place = [("host", host), ("hostaddr", address), ("port", port)];
        query.extend_pairs(place.into_iter().filter(|(_, value)| !value.is_empty()));
        let options: PgConnectOptions =
            format!("postgres:///?{}", query.finish()).parse().map_err(|_| malformed())?;

        let name = options.get_application_name().unwrap_or("weave").to_owned();
        // PgBouncer refuses a client that sets `extra_float_digits`, and no column holds a float.
        let options = options.application_name(&name).extra_float_digits(None).disable_statement_logging();
        let is_socket = options.get_socket().is_some() || options.get_host().starts_with('/');
        let address = if address.is_empty() { options.get_host() } else { address };
        Ok(Host { address: (!is_socket).then(|| address.to_owned()), options })
    }
}

impl Host {
    pub(super) fn is_loopback(&self) -> bool {
        self.address.as_deref().is_some_and(|address| match address.parse::<IpAddr>() {
            Ok(ip) => ip.to_canonical().is_loopback(),
            Err(_) => address.eq_ignore_ascii_case("localhost"),
        })
    }
}

fn host_and_port(address: &str) -> (&str, &str) {
    match address.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((host, rest)) => (host, rest.strip_prefix(':').unwrap_or(rest)),
        None => address.split_once(':').unwrap_or((address, "")),
    }
}

pub(super) fn malformed() -> OpenError {
    refuse("has a bad host, port or sslmode")
}

fn refuse(reason: &str) -> OpenError {
    OpenError::Url(reason.to_owned())
}
