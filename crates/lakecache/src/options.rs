//! The settings that a single read can override.

use crate::{PopulateMode, Settings};

/// How a read uses the cache. What is not set here follows the cache's live settings.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ReadOptions {
    scan: Option<bool>,
    populate: Option<PopulateMode>,
    async_populate: Option<bool>,
    io_adaptor: Option<bool>,
    file_metacache: Option<bool>,
    file_pagecache: Option<bool>,
    prefetch: Option<bool>,
    block_fill: Option<bool>,
    sharing: Option<bool>,
    for_peer: bool,
}

/// [`ReadOptions`] with the settings filled in.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct ResolvedOptions {
    /// Whether the read uses the cache at all.
    pub scan: bool,
    /// False adds nothing to any tier, and promotes nothing.
    pub populate: bool,
    /// Whether populating includes blocks, and not only what is derived from them.
    pub block_fill: bool,
    /// False makes the read wait until its blocks are stored.
    pub async_populate: bool,
    /// Whether the origin may serve what an overloaded disk holds.
    pub io_adaptor: bool,
    /// Whether parsed footers are cached.
    pub file_metacache: bool,
    /// Whether decompressed pages are cached.
    pub file_pagecache: bool,
    /// Whether the read may start prefetches.
    pub prefetch: bool,
    /// Whether a miss may go to another node.
    pub sharing: bool,
    /// The read is another node's, so it is not counted here and does not go to an owner.
    pub(crate) for_peer: bool,
}

impl ResolvedOptions {
    /// Prefetch is pointless for a read that stores no blocks.
    pub(crate) fn prefetches(&self) -> bool {
        self.prefetch && self.block_fill
    }
}

impl ReadOptions {
    /// Overrides `enable_scan_datacache`. False neither reads nor fills the cache.
    #[must_use]
    pub fn with_scan_datacache(self, enable: bool) -> Self {
        Self { scan: Some(enable), ..self }
    }

    /// Overrides `populate_datacache_mode`.
    #[must_use]
    pub fn with_populate_mode(self, mode: PopulateMode) -> Self {
        Self { populate: Some(mode), ..self }
    }

    /// Overrides `enable_datacache_async_populate_mode`. False ends a read once its blocks are stored.
    #[must_use]
    pub fn with_async_populate(self, enable: bool) -> Self {
        Self { async_populate: Some(enable), ..self }
    }

    /// Overrides `enable_datacache_io_adaptor`.
    #[must_use]
    pub fn with_io_adaptor(self, enable: bool) -> Self {
        Self { io_adaptor: Some(enable), ..self }
    }

    /// Overrides `enable_file_metacache`.
    #[must_use]
    pub fn with_file_metacache(self, enable: bool) -> Self {
        Self { file_metacache: Some(enable), ..self }
    }

    /// Overrides `enable_file_pagecache`.
    #[must_use]
    pub fn with_file_pagecache(self, enable: bool) -> Self {
        Self { file_pagecache: Some(enable), ..self }
    }

    /// Overrides `enable_prefetch`.
    #[must_use]
    pub fn with_prefetch(self, enable: bool) -> Self {
        Self { prefetch: Some(enable), ..self }
    }

    /// Overrides `enable_datacache_sharing`.
    #[must_use]
    pub fn with_sharing(self, enable: bool) -> Self {
        Self { sharing: Some(enable), ..self }
    }

    pub(crate) fn for_peer(self) -> Self {
        Self { for_peer: true, ..self }
    }

    pub(crate) fn is_for_peer(&self) -> bool {
        self.for_peer
    }

    /// False caches footers and pages but no blocks, for a store that is as fast as the cache's own disks.
    #[must_use]
    pub fn with_block_fill(self, enable: bool) -> Self {
        Self { block_fill: Some(enable), ..self }
    }

    /// These options, and for what they leave unset, `base`.
    pub(crate) fn over(&self, base: &Self) -> Self {
        Self {
            scan: self.scan.or(base.scan),
            populate: self.populate.or(base.populate),
            async_populate: self.async_populate.or(base.async_populate),
            io_adaptor: self.io_adaptor.or(base.io_adaptor),
            file_metacache: self.file_metacache.or(base.file_metacache),
            file_pagecache: self.file_pagecache.or(base.file_pagecache),
            prefetch: self.prefetch.or(base.prefetch),
            block_fill: self.block_fill.or(base.block_fill),
            sharing: self.sharing.or(base.sharing),
            for_peer: self.for_peer || base.for_peer,
        }
    }

    /// Fills in what is not set from `settings`.
    #[inline]
    pub fn resolve(&self, settings: &Settings) -> ResolvedOptions {
        let scan = settings.datacache_enable() && self.scan.unwrap_or(settings.enable_scan_datacache());
        let mode = self.populate.unwrap_or(settings.populate_datacache_mode());
        let populate = scan && mode != PopulateMode::Never;
        ResolvedOptions {
            scan,
            populate,
            block_fill: populate && self.block_fill.unwrap_or(true),
            async_populate: self.async_populate.unwrap_or(settings.enable_datacache_async_populate_mode()),
            io_adaptor: self.io_adaptor.unwrap_or(settings.enable_datacache_io_adaptor()),
            file_metacache: scan && self.file_metacache.unwrap_or(settings.enable_file_metacache()),
            file_pagecache: scan && self.file_pagecache.unwrap_or(settings.enable_file_pagecache()),
            prefetch: scan && self.prefetch.unwrap_or(settings.enable_prefetch()),
            sharing: self.block_fill.unwrap_or(true)
                && self.sharing.unwrap_or(settings.enable_datacache_sharing()),
            for_peer: self.for_peer,
        }
    }
}
