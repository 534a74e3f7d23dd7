//! `weave login` and `weave logout`.

mod browser;

use std::time::Duration;

use serde_json::json;
use weave::{
    a2a::Timestamp,
    gateway::{
        self,
        oauth::{self, SignIn, Tokens},
    },
};

use crate::{
    config::ConfigFile,
    deadline::{self, Deadline},
    dev_folder, escape,
    failure::{Failure, Kind},
    output::{Output, note},
    person,
    signed_in::{GatewayUrl, Inbox, Login, SignedIn, TokenFile},
    status::Status,
};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    gateway: Named,
    /// Show who is signed in and where approvals wait for them, in place of signing in
    #[arg(long, conflicts_with_all = ["issuer", "device", "fresh", "no_browser", "port"])]
    status: bool,
    /// Sign in at this one of the gateway's issuers [default: its only one, else the one used last]
    #[arg(long, value_name = "NAME")]
    issuer: Option<String>,
    /// Show a code to enter on another device, for a machine with no browser
    #[arg(long, conflicts_with_all = ["fresh", "no_browser", "port"])]
    device: bool,
    #[command(flatten)]
    browser: browser::Args,
    /// Give up after this long
    #[arg(long, value_name = "SECONDS", default_value = "600", value_parser = deadline::seconds)]
    timeout: Duration,
}

#[derive(clap::Args)]
pub(crate) struct Named {
    /// The gateway [default: WEAVE_GATEWAY, else that of a running `weave dev`, else the last one signed in at]
    #[arg(value_name = "GATEWAY_URL", conflicts_with = "gateway")]
    url: Option<String>,
}

pub(crate) async fn run(args: &Args, config: &ConfigFile, out: &mut Output) -> Result<Status, Failure> {
    let gateway = config.gateway_of_sign_in(args.gateway.url.as_deref())?;
    let deadline = Deadline::after(args.timeout);
    if args.status {
        let gateway = gateway.ok_or_else(|| {
            Failure::new(Kind::NoIdentity, "you are not signed in").hint("run `weave login GATEWAY_URL`")
        })?;
        let signed_in = SignedIn::at(gateway)?;
        let inbox = deadline.bound(signed_in.inbox()).await?;
        return show(&signed_in.login().await, &inbox, out);
    }

    let gateway = gateway.ok_or_else(|| {
        Failure::new(Kind::Usage, "there is no gateway to sign in at")
            .hint("name one, as in `weave login https://agents.example.org`")
    })?;
    let file = TokenFile::require()?;
    // A file that cannot be used should not cost a sign-in.
    drop(file.lock().await?);
    let earlier = file.login(&gateway)?;
    let login = deadline.bound(args.sign_in(gateway, earlier.as_ref())).await?;
    let inbox =
        deadline.bound(SignedIn::with(login.clone())?.inbox()).await.map_err(|failure| {
            match failure.kind {
                Kind::NoIdentity => failure.hint(
                    "you signed in, but the gateway does not take this issuer's tokens; tell its operator",
                ),
                _ => failure,
            }
        })?;
    let mut locked = file.lock().await?;
    locked.add(login.clone());
    locked.save()?;
    if login.refresh_token.is_none() {
        note("warning: the issuer gave no refresh token, so this sign-in ends with its access token");
    }
    show(&login, &inbox, out)
}

pub(crate) async fn logout(named: &Named, config: &ConfigFile, out: &mut Output) -> Result<Status, Failure> {
    let login = match config.gateway_of_sign_in(named.url.as_deref())?.zip(TokenFile::find()) {
        Some((gateway, file)) => forget(&gateway, &file).await?,
        None => None,
    };
    let Some(Login { gateway, issuer, refresh_token, .. }) = login else {
        note("you are not signed in there");
        return out.json(&json!({"gateway": null})).map(|()| Status::Done);
    };
    if let Some(token) = refresh_token {
        async { oauth::Client::discover(&issuer).await?.revoke(&token).await }.await.map_err(|error| {
            Failure::new(kind_of(&error), format!("your tokens for {gateway} are forgotten, but not revoked"))
                .because(&error)
                .hint("if there may be a copy of them, end the session at the issuer")
        })?;
    }
    out.line(format_args!("signed out at {gateway}"))?;
    out.json(&json!({"gateway": gateway})).map(|()| Status::Done)
}

async fn forget(gateway: &GatewayUrl, file: &TokenFile) -> Result<Option<Login>, Failure> {
    if file.login(gateway)?.is_none() {
        return Ok(None);
    }
    let mut locked = file.lock().await?;
    let login = locked.remove(gateway);
    locked.save().map(|()| login)
}

impl Args {
    async fn sign_in(&self, gateway: GatewayUrl, earlier: Option<&Login>) -> Result<Login, Failure> {
        let offered = oauth::sign_ins(&gateway.to_string()).await.map_err(|error| {
            Failure::new(Kind::Unreachable, format!("cannot learn how to sign in at {gateway}"))
                .because(&error)
                .hint("check that it is the URL of a Weave gateway, and that the gateway is running")
        })?;
        let issuer = self.choose(offered, earlier)?;
        let client = oauth::Client::discover(&issuer).await.map_err(failure)?;
        if let Some(password) = dev_folder::find_password(&gateway.to_string()) {
            note(format_args!("the password of `weave dev` is {password}"));
        }
        let tokens = match self.device {
            true => by_device(&client).await?,
            false => browser::sign_in(&self.browser, &client).await?,
        };
        Ok(Login::new(gateway, issuer, tokens))
    }

    fn choose(&self, mut offered: Vec<SignIn>, earlier: Option<&Login>) -> Result<SignIn, Failure> {
        let place_of = |name: &String| offered.iter().position(|offer| offer.issuer == *name);
        let (place, problem) = match (&self.issuer, offered.len()) {
            (_, 0) => {
                return Err(Failure::new(Kind::Config, "the gateway offers no sign-in for this command")
                    .hint("its operator must give an issuer a `login_client_id`"));
            }
            (Some(name), _) => (place_of(name), format!("the gateway has no issuer {name:?}")),
            (None, count) => (
                (count == 1).then_some(0).or_else(|| place_of(&earlier?.issuer.issuer)),
                "the gateway has several issuers".to_owned(),
            ),
        };
        let names = Vec::from_iter(offered.iter().map(|offer| escape::inline(&offer.issuer))).join(", ");
        let hint = format!("pass --issuer with one of: {names}");
        place
            .map(|place| offered.swap_remove(place))
            .ok_or_else(|| Failure::new(Kind::Usage, problem).hint(hint))
    }
}

async fn by_device(client: &oauth::Client) -> Result<Tokens, Failure> {
    let code = client.device_code().await.map_err(failure)?;
    let page = code.verification_uri_complete.as_ref().unwrap_or(&code.verification_uri);
    note(format_args!("to sign in, open this on any device:\n  {}", escape::inline(page)));
    note(format_args!("your code is {}", escape::inline(&code.user_code)));
    client.await_device(&code).await.map_err(failure)
}

fn show(login: &Login, inbox: &Inbox, out: &mut Output) -> Result<Status, Failure> {
    let user = login.user();
    let signed_in_at = user.as_ref().and_then(|user| user.auth_time()?.checked_mul(1000));
    let signed_in_at = signed_in_at.map(Timestamp::from_unix_millis);
    out.field("gateway", &login.gateway)?;
    out.field("person", user.as_ref().map(person::described).unwrap_or_default())?;
    out.field("signed in", signed_in_at.map(|at| at.to_string()).unwrap_or_default())?;
    let waiting = Vec::from_iter(inbox.agents.iter().map(|agent| agent.name.as_str()));
    if !waiting.is_empty() {
        out.field("approvals", format_args!("wait at {}", waiting.join(", ")))?;
    }
    out.json(&json!({
        "gateway": login.gateway,
        "issuer": login.issuer.issuer,
        "subject": user.as_ref().map(|user| user.subject()),
        "email": user.as_ref().and_then(|user| user.email()),
        "name": user.as_ref().and_then(|user| user.name()),
        "signed_in_at": signed_in_at,
        "approvals_at": waiting,
    }))?;
    Ok(Status::Done)
}

fn failure(error: gateway::Error) -> Failure {
    Failure::new(kind_of(&error), "the sign-in failed").because(&error)
}

fn kind_of(error: &gateway::Error) -> Kind {
    if error.is_refusal() { Kind::Denied } else { Kind::Unreachable }
}
