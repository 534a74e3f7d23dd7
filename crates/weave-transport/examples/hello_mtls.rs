//! One workload greets another by the name in its certificate.

use std::{error::Error, sync::Arc};

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use weave_dev::DevCa;
use weave_id::SpiffeId;
use weave_transport::{ClientSettings, Directory, Listener, Repeat, ServerSettings, Transport};

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let ca = DevCa::new("example.org".parse()?)?;
    let greeter: SpiffeId = "spiffe://example.org/agent/greeter".parse()?;
    let (greeter_identity, _greeter_provider) = ca.identity(&greeter)?;
    let (visitor_identity, _visitor_provider) =
        ca.identity(&"spiffe://example.org/agent/visitor".parse()?)?;

    let listener =
        Listener::bind("127.0.0.1:0".parse()?, greeter_identity, ServerSettings::default()).await?;
    let server = listener.serve(|caller, _request| async move {
        Response::new(Full::<Bytes>::from(format!("Hello, {}", caller.id())))
    });

    let directory = Directory::default().with_peer(greeter.clone(), server.local_addr().try_into()?);
    let transport = Transport::new(visitor_identity, Arc::new(directory), ClientSettings::default());
    let response = transport.send(&greeter, Request::get("/").body(Bytes::new())?, Repeat::Safe).await?;
    println!("{}", str::from_utf8(&response.into_body().collect().await?.to_bytes())?);
    Ok(())
}
