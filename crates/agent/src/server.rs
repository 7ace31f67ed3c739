//! HTTP on the Unix socket. The socket's peer credentials say who the caller is.

mod bulk;
mod condor;
mod document;
mod exec;
mod explain;
mod handlers;
mod logs;
mod routes;
mod share;
mod views;
mod volumes;

use std::{collections::HashMap, sync::Arc, time::Duration};

use axum::{Extension, Router};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use jobcell::pool::Identity;
use tokio::{
    net::{UnixListener, UnixStream},
    sync::OwnedSemaphorePermit,
};

use self::share::Share;
use crate::{
    api::{Code, Problem},
    collect::Collector,
    queue::{Caller, Handle},
};

/// What a request is served with.
#[derive(Clone)]
struct Context {
    queue: Handle,
    collector: Collector,
    caller: Caller,
    readings: views::Readings,
    share: Share,
    /// A request that outlasts its connection still counts as one.
    _connection: Arc<OwnedSemaphorePermit>,
}

/// The OpenAPI document of the API.
pub fn openapi() -> serde_json::Value {
    handlers::routes().document()
}

fn identify(stream: &UnixStream, group: Option<u32>) -> Result<Caller, Problem> {
    let peer = Identity::of_peer(stream).map_err(|error| Code::Unavailable.because(error))?;
    if peer.uid == rustix::process::geteuid().as_raw() {
        Ok(Caller { uid: peer.uid, identity: None })
    } else if group.is_some_and(|group| peer.gid == group || peer.groups.contains(&group)) {
        Ok(Caller { uid: peer.uid, identity: Some(peer) })
    } else {
        Err(Code::Forbidden.because("this agent does not serve you: set JOBCELL_HOME to a directory of your own"))
    }
}

/// Serves the agent's own user, and the members of `group`.
pub async fn serve(listener: UnixListener, queue: Handle, collector: Collector, group: Option<u32>) {
    let router: Router = handlers::routes().router();
    let (mut shares, readings) = (HashMap::new(), views::Readings::default());
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Out of descriptors or memory. Callers wait in the backlog.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let caller = identify(&stream, group);
        let uid = caller.as_ref().ok().map(|caller| caller.uid);
        let is_owner = caller.as_ref().is_ok_and(|caller| caller.identity.is_none());
        let new = || if is_owner { Share::of_owner() } else { Share::of_member(queue.host.most_running) };
        let share: &Share = shares.entry(uid).or_insert_with(new);
        let Some(permit) = share.connection().map(Arc::new) else { continue };
        let context = caller.map(|caller| Context {
            queue: queue.clone(),
            collector: collector.clone(),
            caller,
            readings: readings.clone(),
            share: share.clone(),
            _connection: permit.clone(),
        });
        let service = TowerToHyperService::new(tower_layer::Layer::layer(&Extension(context), router.clone()));
        tokio::spawn(async move {
            let mut http = http1::Builder::new();
            let _ = http.timer(TokioTimer::new()).serve_connection(TokioIo::new(stream), service).with_upgrades().await;
            drop(permit);
        });
    }
}
