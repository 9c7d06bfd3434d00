//! A memory and disk cache for data-lake analytics on object storage.
