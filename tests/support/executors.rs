//! Runs one async test on each of the executors that users have.

use std::rc::Rc;

use futures::executor::LocalPool;
use futures::future::{BoxFuture, FutureExt, RemoteHandle};
use futures::task::SpawnExt;

/// Spawns tasks on the executor that the test is running on.
#[derive(Clone)]
pub struct Spawner(Rc<dyn Fn(BoxFuture<'static, ()>)>);

impl Spawner {
    /// Dropping the handle cancels the task.
    pub fn spawn<T: Send>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> RemoteHandle<T> {
        let (task, handle) = task.remote_handle();
        (self.0)(task.boxed());
        handle
    }

    pub fn tokio_one_thread(test: impl AsyncFnOnce(Self)) {
        Self::tokio(&mut tokio::runtime::Builder::new_current_thread(), test);
    }

    pub fn tokio_many_threads(test: impl AsyncFnOnce(Self)) {
        Self::tokio(tokio::runtime::Builder::new_multi_thread().worker_threads(4), test);
    }

    pub fn smol(test: impl AsyncFnOnce(Self)) {
        let executor = Rc::new(smol::Executor::new());
        let spawner = Rc::clone(&executor);
        let spawner = Self(Rc::new(move |task| spawner.spawn(task).detach()));
        smol::block_on(executor.run(test(spawner)));
    }

    pub fn futures(test: impl AsyncFnOnce(Self)) {
        let mut pool = LocalPool::new();
        let spawner = pool.spawner();
        pool.run_until(test(Self(Rc::new(move |task| spawner.spawn(task).unwrap()))));
    }

    /// The runtime has no timer and no I/O driver, since the crate must need neither.
    fn tokio(builder: &mut tokio::runtime::Builder, test: impl AsyncFnOnce(Self)) {
        builder.build().unwrap().block_on(test(Self(Rc::new(|task| drop(tokio::spawn(task))))));
    }
}

/// Makes four tests of each named `async fn(Spawner)`.
macro_rules! on_every_executor {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            $crate::support::on_every_executor!(
                @$test: tokio_one_thread tokio_many_threads smol futures
            );
        }
    )+};
    (@$test:ident: $($executor:ident)+) => {$(
        #[test]
        fn $executor() {
            $crate::support::Spawner::$executor(super::$test);
        }
    )+};
}

pub(crate) use on_every_executor;
