//! What programs that talk to Hearth need beyond [`kube`].
//!
//! ```no_run
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! use futures::TryStreamExt;
//! use hearth_client::guest::{Event, Start};
//!
//! let client = hearth_client::Client::new(kube::Config::infer().await?)?;
//! let sandbox = client.guest("default", "box");
//! let exec = sandbox.start(Start { command: vec!["make".into()], ..Default::default() }).await?;
//! let mut events = exec.attach(0);
//! while let Some(event) = events.try_next().await? {
//!     match event {
//!         Event::Output { bytes, .. } => print!("{}", String::from_utf8_lossy(&bytes)),
//!         Event::Gap(gap) => eprintln!("bytes {} to {} are gone", gap.from, gap.to),
//!         Event::Exit(exit) => println!("it ended with {}", exit.ending.code()),
//!     }
//! }
//! exec.discard().await?;
//! # Ok(())
//! # }
//! ```

pub mod blobs;
mod body;
mod endpoints;
mod error;
pub mod events;
mod fork;
mod guarded;
pub mod guest;
#[doc(hidden)]
pub mod inputs;
pub mod lifecycle;
pub mod logs;
pub mod retry;
pub mod servers;
mod transport;
pub mod volumes;
pub mod watch;
pub mod write;

pub use self::body::{Body, ByteStream};
pub use self::error::{Error, Result};
pub use self::guarded::{Guarded, Undecodable};
pub use self::transport::Client;
