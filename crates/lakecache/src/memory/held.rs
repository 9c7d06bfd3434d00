//! Values that count against the memory budget until their last reference is dropped.

use std::any::Any;
use std::ops::Deref;
use std::sync::Arc;

use bytes::Bytes;

use super::Charge;

#[derive(Debug)]
struct Charged<T> {
    value: T,
    _charge: Option<Charge>,
}

impl AsRef<[u8]> for Charged<Bytes> {
    fn as_ref(&self) -> &[u8] {
        &self.value
    }
}

/// The same bytes, of which every slice keeps `charge` alive.
pub(super) fn charged(value: Bytes, charge: Charge) -> Bytes {
    Bytes::from_owner(Charged { value, _charge: Some(charge) })
}

/// A value from the memory tier. It counts against the budget while any clone lives, evicted or not.
#[derive(Debug)]
pub struct Held<T>(Arc<Charged<T>>);

impl<T: Send + Sync + 'static> Held<T> {
    pub(super) fn new(value: T, charge: Option<Charge>) -> Self {
        Self(Arc::new(Charged { value, _charge: charge }))
    }

    pub(super) fn to_any(&self) -> Arc<dyn Any + Send + Sync> {
        self.0.clone()
    }

    pub(super) fn from_any(any: Arc<dyn Any + Send + Sync>) -> Option<Self> {
        any.downcast().ok().map(Self)
    }
}

impl<T> Clone for Held<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Deref for Held<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0.value
    }
}

/// So that `Bytes::from_owner` can hand out slices that keep the charge.
impl<T: AsRef<[u8]>> AsRef<[u8]> for Held<T> {
    fn as_ref(&self) -> &[u8] {
        self.0.value.as_ref()
    }
}
