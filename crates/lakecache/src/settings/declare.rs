//! How a crate declares its settings, and how a name is found among those of all crates.

use std::sync::LazyLock;

use super::Settings;

/// Declares the settings of a crate, and adds them to the table of every program that links it.
///
/// To add a setting, add a row to the crate's `settings.rs` (the core's are in `settings/table.rs`). Then run the
/// test `settings_page` with `LAKECACHE_TEST_UPDATE_DOCS=1`, which rewrites `docs/settings.md`.
///
/// A row reads `name | alias: Type = "default", Scope;`, with a type from [`types`](crate::settings::types) and a
/// [`Scope`](crate::settings::Scope). Its comment is what users see. It gets a getter of the same name.
///
/// ```
/// use lakecache::Settings;
/// use lakecache::settings::types::Count;
///
/// lakecache::declare_settings! {
///     /// The settings of my engine.
///     trait EngineSettings;
///
///     "My engine" {
///         /// How many queries run at a time.
///         max_queries: Count<1, 1000> = "8", Live;
///     }
/// }
///
/// fn main() -> lakecache::Result<()> {
///     assert_eq!(Settings::default().max_queries(), 8);
///     assert_eq!(Settings::default().with("max_queries", "20")?.max_queries(), 20);
///     Ok(())
/// }
/// ```
#[macro_export]
macro_rules! declare_settings {
    // The core's values are a field of `Settings`, because every read looks at them.
    (@core $($group:literal {
        $($(#[doc = $doc:literal])+ $name:ident $(| $alias:ident)*: $type:ty = $default:literal, $scope:ident;)+
    })+) => {
        $crate::declare_settings!(@table $($($group [$($doc)+] $name [$($alias)*] $type, $default $scope)+)+);

        fn values(settings: &$crate::Settings) -> &Values {
            &settings.core
        }

        fn store(settings: &mut $crate::Settings, values: Values) {
            settings.core = values;
        }

        impl $crate::Settings {
            $($($(#[doc = $doc])+
            #[inline]
            pub fn $name(&self) -> <$type as $crate::settings::types::Value>::Typed<'_> {
                $crate::settings::types::Value::typed(&self.core.$name, self)
            })+)+
        }
    };

    (@table $($group:literal [$($doc:literal)+] $name:ident [$($alias:ident)*] $type:ty, $default:literal $scope:ident)+) => {
        #[derive(Clone)]
        pub(super) struct Values {
            $(pub $name: $type,)+
        }

        pub(super) static DEFAULTS: ::std::sync::LazyLock<Values> = ::std::sync::LazyLock::new(|| Values {
            $($name: $crate::settings::types::Value::parse($default).expect("every default is valid"),)+
        });

        $crate::settings::inventory::submit!($crate::settings::Table {
            crate_name: env!("CARGO_PKG_NAME"),
            declarations: &[$($crate::settings::Declaration {
                name: stringify!($name),
                aliases: &[$(stringify!($alias)),*],
                group: $group,
                meaning: concat!($($doc),+).trim_ascii(),
                type_name: <$type as $crate::settings::types::Value>::TYPE_NAME,
                default: $default,
                scope: $crate::settings::Scope::$scope,
                assign: |settings, text| {
                    let mut changed = values(settings).clone();
                    changed.$name = $crate::settings::types::Value::parse(text)?;
                    store(settings, changed);
                    Ok(())
                },
                show: |settings| $crate::settings::types::Value::show(&values(settings).$name, settings),
            },)+],
        });
    };

    ($(#[$attribute:meta])* $visibility:vis trait $getters:ident; $($group:literal {
        $($(#[doc = $doc:literal])+ $name:ident $(| $alias:ident)*: $type:ty = $default:literal, $scope:ident;)+
    })+) => {
        $(#[$attribute])*
        $visibility trait $getters {
            $($($(#[doc = $doc])+
            fn $name(&self) -> <$type as $crate::settings::types::Value>::Typed<'_>;)+)+
        }

        mod table {
            use super::*;

            $crate::declare_settings!(@table $($($group [$($doc)+] $name [$($alias)*] $type, $default $scope)+)+);

            fn values(settings: &$crate::Settings) -> &Values {
                settings.extension().unwrap_or(&DEFAULTS)
            }

            fn store(settings: &mut $crate::Settings, values: Values) {
                settings.set_extension(values);
            }

            impl $getters for $crate::Settings {
                $($(fn $name(&self) -> <$type as $crate::settings::types::Value>::Typed<'_> {
                    $crate::settings::types::Value::typed(&values(self).$name, self)
                })+)+
            }
        }
    };
}

/// The settings of one crate, as [`declare_settings!`](crate::declare_settings) registers them.
#[derive(Debug)]
pub struct Table {
    /// The name of the crate.
    pub crate_name: &'static str,
    /// Its settings, in the order of the reference page.
    pub declarations: &'static [Declaration],
}

inventory::collect!(Table);

/// When a setting can change.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// Only before the cache starts.
    Fixed,
    /// Also while it runs.
    Live,
    /// Live, and also an option of a single read and a SQL session variable.
    PerRead,
}

/// One row of a [`Table`].
#[derive(Debug)]
pub struct Declaration {
    /// The full name, in lower case.
    pub name: &'static str,
    /// Other names that are accepted for it.
    pub aliases: &'static [&'static str],
    /// Its heading on the reference page.
    pub group: &'static str,
    /// What it does, in the words that users see.
    pub meaning: &'static str,
    /// The name of its type.
    pub type_name: &'static str,
    /// Its default, as text.
    pub default: &'static str,
    /// When it can change.
    pub scope: Scope,
    /// Parses and stores a value. The error says what was expected.
    pub assign: fn(&mut Settings, &str) -> Result<(), String>,
    /// The value in effect, as text.
    pub show: fn(&Settings) -> String,
}

impl Declaration {
    fn names(&self) -> impl Iterator<Item = &'static str> + use<> {
        std::iter::once(self.name).chain(self.aliases.iter().copied())
    }
}

/// The tables of the crates in this program, sorted by crate, so the core's comes first.
pub fn tables() -> &'static [&'static Table] {
    static TABLES: LazyLock<Vec<&Table>> = LazyLock::new(|| {
        let mut tables: Vec<&Table> = inventory::iter::<Table>.into_iter().collect();
        tables.sort_by_key(|table| table.crate_name);
        tables
    });
    &TABLES
}

pub(super) fn declarations() -> impl Iterator<Item = &'static Declaration> {
    tables().iter().flat_map(|table| table.declarations)
}

/// The declaration of a name or an alias, in any letter case.
pub(super) fn find(name: &str) -> Option<&'static Declaration> {
    declarations()
        .find(|declaration| declaration.names().any(|known| known.eq_ignore_ascii_case(name.trim())))
}

/// Finds a name among the settings of all of lakecache's crates, whether this program links them or not.
///
/// One file or environment often serves several programs. Each must accept the others' settings, and still
/// refuse a misspelled name. The test that writes `docs/settings.md` also writes this list.
pub(super) fn find_in_any_crate(name: &str) -> Option<&'static str> {
    names_in_any_crate().find(|known| known.eq_ignore_ascii_case(name.trim()))
}

fn names_in_any_crate() -> impl Iterator<Item = &'static str> {
    include_str!("all_names.txt").lines()
}

/// The name that was most likely meant: one that is a few typing errors away, or one that contains `name`.
pub(super) fn nearest(name: &str) -> Option<&'static str> {
    let name = name.to_ascii_lowercase().replace(['-', ' ', '.'], "_");
    let names = || declarations().flat_map(Declaration::names).chain(names_in_any_crate());
    let (distance, closest) =
        names().map(|known| (strsim::damerau_levenshtein(&name, known), known)).min()?;
    if distance <= 2 {
        return Some(closest);
    }
    let containing = names().filter(|known| name.len() >= 5 && known.contains(&name));
    containing.min_by_key(|known| known.len()).or((distance <= name.len() / 3).then_some(closest))
}
