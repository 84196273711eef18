//! Turns the change feed into `notifications/resources/updated`.
//!
//! A subscriber is a set of URIs and a cursor for each source. It reads one page of the feed, sends the
//! URIs that the page touches, and only then reads again. So nothing is queued for a slow client: it
//! falls behind, and once it is more than a page behind, it is sent all its URIs and skips to the end.
//!
//! No change is missed if each cursor was read before the subscription was acknowledged.
//!
//! | Request | Acknowledged | So its cursors are those |
//! |---|---|---|
//! | `resources/subscribe` | When the handler returns | That the handler reads |
//! | `subscriptions/listen` | By rmcp, before the handler can wait for anything | Of the server's start |

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::fmt;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use futures_lite::future::or;
use futures_util::StreamExt;
use futures_util::future::{join_all, try_join_all};
use futures_util::stream::FuturesUnordered;
use rmcp::model::{ResourceUpdatedNotificationParam, SubscriptionFilter};
use rmcp::service::SubscriptionContext;
use rmcp::{Peer, RoleServer};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::bounds::{SUBSCRIPTIONS, URI_BYTES};
use crate::error::Result;
use crate::report::Version;
use crate::rt::sync::os::Mutex;
use crate::store::Collection;

/// rmcp does not announce the end of a connection, so its subscriber looks this often.
const CONNECTION_CHECK_INTERVAL: Duration = Duration::from_secs(10);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

/// Tells a server's subscribers when any process changes the records behind a resource.
///
/// Make one at start-up, and call it from the four methods below. Clones share their state, and one
/// serves any number of connections.
///
/// No change is missed once a subscription is acknowledged. A notification means "read it again", and
/// may be needless: a new listener hears once of what has changed since the server started, and a
/// subscriber that falls behind by more than 1,000 records or 16 MiB hears of all its resources. Changes
/// that come close together may share a notification.
///
/// A listener, or a connection of an earlier revision, may have 1,024 URIs of up to 4 KiB.
///
/// # Examples
///
/// ```
/// use leasehold::rmcp_3::{ResourceSource, ResourceUpdates};
/// use rmcp::model::*;
/// use rmcp::service::{RequestContext, SubscriptionContext};
/// use rmcp::{ErrorData, RoleServer, ServerHandler};
///
/// struct Server(ResourceUpdates);
///
/// impl ServerHandler for Server {
///     fn get_info(&self) -> ServerConfig {
///         let offers = ServerCapabilities::builder().enable_resources();
///         ServerConfig::new(offers.enable_resources_subscribe().build())
///     }
///
///     fn accepted_subscription_filter(&self, asked: &SubscriptionFilter) -> Option<SubscriptionFilter> {
///         Some(self.0.accept(asked))
///     }
///
///     async fn listen(&self, subscription: SubscriptionContext) -> Result<(), ErrorData> {
///         Ok(self.0.listen(&subscription).await?)
///     }
///
///     // For clients of the revisions before 2026-07-28:
///
///     async fn subscribe(
///         &self,
///         request: SubscribeRequestParams,
///         call: RequestContext<RoleServer>,
///     ) -> Result<(), ErrorData> {
///         Ok(self.0.subscribe(&request.uri, &call.peer).await?)
///     }
///
///     async fn unsubscribe(
///         &self,
///         request: UnsubscribeRequestParams,
///         call: RequestContext<RoleServer>,
///     ) -> Result<(), ErrorData> {
///         self.0.unsubscribe(&request.uri, &call.peer);
///         Ok(())
///     }
/// }
///
/// # futures::executor::block_on(async {
/// let notes = leasehold::Database::memory().collection::<String>("notes");
/// let updates = ResourceUpdates::new([
///     ResourceSource::collection(&notes, "notes://all"),
///     ResourceSource::records(&notes, |uri| uri.strip_prefix("note://").map(String::from)),
/// ]);
/// let server = Server(updates.await?);
/// # Ok::<(), leasehold::Error>(()) }).unwrap();
/// ```
#[derive(Clone)]
pub struct ResourceUpdates {
    /// Each source, at the version that it had when the server started.
    at_start: Arc<[Follower]>,
    connections: Arc<Mutex<Vec<Connection>>>,
}

/// Which resources a collection's changes affect. Several sources may name the same resource.
///
/// [`ResourceUpdates`] has an example.
#[derive(Clone)]
pub struct ResourceSource {
    collection: Collection<()>,
    naming: Naming,
}

#[derive(Clone)]
enum Naming {
    Collection(Arc<str>),
    Records(Arc<IdOfUri>),
}

type IdOfUri = dyn Fn(&str) -> Option<String> + Send + Sync;

/// A place in the feed of one source.
#[derive(Clone)]
struct Follower {
    source: ResourceSource,
    cursor: Version,
}

/// Shared with the task that sends a connection's notifications.
type Uris = Arc<Mutex<BTreeSet<Arc<str>>>>;

/// A client that has used `resources/subscribe`.
struct Connection {
    peer: Peer<RoleServer>,
    uris: Uris,
    /// Ends its task, which would otherwise keep the database from closing.
    _stop: DropGuard,
}

impl ResourceSource {
    /// One resource, which changes whenever any of the collection's records does.
    pub fn collection<T>(collection: &Collection<T>, uri: impl AsRef<str>) -> Self {
        Self { collection: collection.untyped(), naming: Naming::Collection(uri.as_ref().into()) }
    }

    /// A resource for each record, which changes when that is created, changed or deleted.
    ///
    /// `id_of` gives the id of the record that a URI names, whether or not it exists, and `None` for a
    /// URI of another kind.
    pub fn records<T>(
        collection: &Collection<T>,
        id_of: impl Fn(&str) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        Self { collection: collection.untyped(), naming: Naming::Records(Arc::new(id_of)) }
    }

    /// Whether a change to these records affects `uri`. `None` stands for any record.
    fn affects(&self, uri: &str, ids: Option<&BTreeSet<String>>) -> bool {
        match &self.naming {
            Naming::Collection(own) => **own == *uri,
            Naming::Records(id_of) => {
                id_of(uri).is_some_and(|id| ids.is_none_or(|ids| ids.contains(&id)))
            }
        }
    }
}

impl ResourceUpdates {
    /// Reads where each source's collection stands.
    ///
    /// # Errors
    ///
    /// Those of a read of the database.
    pub async fn new(sources: impl IntoIterator<Item = ResourceSource>) -> Result<Self> {
        let at_start = try_join_all(sources.into_iter().map(Follower::from_now)).await?.into();
        Ok(Self { at_start, connections: Arc::default() })
    }

    /// The requested resources that have a source and fit the limits, as the answer to
    /// `accepted_subscription_filter`. The acknowledgement tells the client which those are.
    pub fn accept(&self, requested: &SubscriptionFilter) -> SubscriptionFilter {
        let uris = requested.resource_subscriptions.iter().flatten();
        let known = uris.filter(|uri| uri.len() <= URI_BYTES.max && self.has_source(uri));
        SubscriptionFilter::builder().resource_subscriptions(known.take(SUBSCRIPTIONS.max)).build()
    }

    /// Serves a `subscriptions/listen` until it is cancelled or its client has gone.
    ///
    /// # Errors
    ///
    /// Those of a read of the database. The subscription then ends, so the client knows to start another.
    pub async fn listen(&self, subscription: &SubscriptionContext) -> Result<()> {
        let accepted = subscription.accepted().resource_subscriptions.iter().flatten();
        let uris: BTreeSet<Arc<str>> = accepted.map(|uri| uri.as_str().into()).collect();
        let is_wanted = |it: &&Follower| uris.iter().any(|uri| it.source.affects(uri, None));
        let followers: Vec<_> = self.at_start.iter().filter(is_wanted).cloned().collect();

        let (uris, client_gone) = (&Uris::new(Mutex::new(uris)), &CancellationToken::new());
        let follow = |mut follower: Follower| async move {
            loop {
                for uri in follower.next_updates(uris).await? {
                    if subscription.sink().notify_resource_updated(&*uri).await.is_err() {
                        client_gone.cancel();
                    }
                }
            }
        };
        let failed = async {
            let mut followers: FuturesUnordered<_> = followers.into_iter().map(follow).collect();
            let never: Option<Result<Infallible>> = followers.next().await;
            never.transpose()?;
            // The client asked for none of these resources.
            pending().await
        };
        let ended = async {
            or(subscription.cancelled(), client_gone.cancelled()).await;
            Ok(())
        };
        or(ended, failed).await
    }

    /// Serves a `resources/subscribe`. A URI that has no source is accepted, and never updated.
    ///
    /// The subscription lasts until it is [ended](Self::unsubscribe), its connection closes, or the last
    /// clone of `self` is dropped. While the database fails, its notifications are delayed.
    ///
    /// # Errors
    ///
    /// `limit_exceeded` for a URI that is too long or one too many, and those of a read of the database.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime, which rmcp needs too.
    pub async fn subscribe(&self, uri: &str, peer: &Peer<RoleServer>) -> Result<()> {
        URI_BYTES.check("a resource's URI", uri.len())?;
        if !self.has_source(uri) {
            return Ok(());
        }
        let from_now = |follower: &Follower| Follower::from_now(follower.source.clone());
        let followers = try_join_all(Vec::from_iter(self.at_start.iter().map(from_now))).await?;

        let mut connections = self.connections.lock();
        connections.retain(|connection| !connection.peer.is_transport_closed());
        if let Some(connection) = connections.iter().find(|connection| connection.is_to(peer)) {
            let mut uris = connection.uris.lock();
            if !uris.contains(uri) {
                SUBSCRIPTIONS.check("a connection's subscriptions", uris.len() + 1)?;
                uris.insert(uri.into());
            }
            return Ok(());
        }
        let (uris, stop) = (Uris::new(Mutex::new([uri.into()].into())), CancellationToken::new());
        let task = notify_connection(peer.clone(), Arc::clone(&uris), followers);
        connections.push(Connection { peer: peer.clone(), uris, _stop: stop.clone().drop_guard() });
        drop(connections);
        tokio::spawn(or(stop.cancelled_owned(), task));
        Ok(())
    }

    /// Serves a `resources/unsubscribe`. A notification that is on its way may still arrive.
    pub fn unsubscribe(&self, uri: &str, peer: &Peer<RoleServer>) {
        let mut connections = self.connections.lock();
        let Some(index) = connections.iter().position(|it| it.is_to(peer)) else { return };
        let mut uris = connections[index].uris.lock();
        uris.remove(uri);
        if uris.is_empty() {
            drop(uris);
            connections.swap_remove(index);
        }
    }

    fn has_source(&self, uri: &str) -> bool {
        self.at_start.iter().any(|follower| follower.source.affects(uri, None))
    }
}

impl Follower {
    async fn from_now(source: ResourceSource) -> Result<Self> {
        Ok(Self { cursor: source.collection.version().await?, source })
    }

    /// Waits for changes, and gives those of `uris` that they affect.
    async fn next_updates(&mut self, uris: &Uris) -> Result<Vec<Arc<str>>> {
        let changed = self.source.collection.changed_ids(self.cursor).timeout(Duration::MAX);
        let (cursor, ids) = changed.await?;
        self.cursor = cursor;
        // Taken after the read, so it has each URI that was acknowledged before one of these changes.
        let mut uris: Vec<_> = uris.lock().iter().cloned().collect();
        uris.retain(|uri| self.source.affects(uri, ids.as_ref()));
        Ok(uris)
    }
}

impl Connection {
    /// rmcp gives a connection no id, but all the clones of its peer share one copy of its handshake.
    fn is_to(&self, peer: &Peer<RoleServer>) -> bool {
        let handshakes = self.peer.peer_info().zip(peer.peer_info());
        handshakes.is_some_and(|(own, other)| Arc::ptr_eq(&own, &other))
    }
}

/// Runs until the connection closes. Its client cannot be told of a failure, so a read is tried again.
async fn notify_connection(peer: Peer<RoleServer>, uris: Uris, followers: Vec<Follower>) {
    let (peer, uris) = (&peer, &uris);
    let follow = |mut follower: Follower| async move {
        loop {
            match follower.next_updates(uris).await {
                Ok(updated) => {
                    for uri in updated {
                        let update = ResourceUpdatedNotificationParam::new(&*uri);
                        // A connection that has closed is noticed below.
                        let _ = peer.notify_resource_updated(update).await;
                    }
                }
                Err(_error) => {
                    event!(WARN, code = %_error.code(), "resource notifications are delayed");
                    tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
                }
            }
        }
    };
    let following = async {
        let _: Vec<Infallible> = join_all(followers.into_iter().map(follow)).await;
    };
    let closed = async {
        while !peer.is_transport_closed() {
            tokio::time::sleep(CONNECTION_CHECK_INTERVAL).await;
        }
    };
    or(closed, following).await;
}

impl fmt::Debug for ResourceUpdates {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResourceUpdates").finish_non_exhaustive()
    }
}

impl fmt::Debug for ResourceSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let collection = self.collection.name();
        f.debug_struct("ResourceSource").field("collection", &collection).finish_non_exhaustive()
    }
}
