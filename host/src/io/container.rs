//! Files that hold several named arrays, and the choice among them.

use super::array::Array;
use super::flaw::{Flaw, Outcome};
use crate::data::Labels;

#[derive(Clone, Default)]
pub struct Entry {
    pub name: String,
    /// 2 for rows of numbers, 1 for a number in each row, and anything else for what cannot be read.
    pub rank: usize,
    pub is_integer: bool,
    /// Whether it has a string in each row.
    pub is_text: bool,
    /// Whether it is only another name for an entry.
    pub is_alias: bool,
}

pub trait Container {
    fn entries(&self) -> Outcome<Vec<Entry>>;

    fn load(&self, name: &str) -> Outcome<Array>;

    /// The texts or the integers in each row of an array, unless the format has only arrays of numbers.
    fn names(&self, _name: &str) -> Outcome<Option<Labels>> {
        Ok(None)
    }

    /// Whether the arrays are the columns of one table, so that each may be a dimension of its vectors.
    fn is_table(&self) -> bool {
        false
    }

    /// The file's own name for the metric that its vectors are meant for.
    fn distance(&self) -> Option<String> {
        None
    }
}

/// What is wanted of a file.
#[derive(Clone, Copy)]
pub enum Role {
    Base,
    Queries,
    Truth,
    IdList,
    KeyList,
}

impl Role {
    fn suits(self, entry: &Entry) -> bool {
        match self {
            Self::Base | Self::Queries => entry.rank == 2,
            Self::Truth => entry.rank == 2 && entry.is_integer,
            Self::IdList => entry.rank == 1 && entry.is_integer,
            Self::KeyList => Self::IdList.suits(entry) || entry.is_text,
        }
    }

    /// What it is called in a message, the setting that names it, and its customary names.
    fn words(self) -> (&'static str, &'static str, &'static [&'static str]) {
        match self {
            Self::Base => ("rows of numbers", "column", &["train", "base"]),
            Self::Queries => ("rows of numbers", "column", &["test", "queries"]),
            Self::Truth => ("rows of integers", "column", &["neighbors", "ids"]),
            Self::IdList => ("a list of integers", "id_column", &["id", "ids"]),
            Self::KeyList => ("a list of integers or of strings", "id_column", &["id", "ids", "key", "keys"]),
        }
    }
}

impl dyn Container {
    pub fn has(&self, name: &str) -> Outcome<bool> {
        Ok(self.entries()?.iter().any(|entry| entry.name == name))
    }

    /// The array with a name that [`Self::name_for`] gave. A flaw in it is reported under that name.
    pub fn array(&self, name: &str) -> Outcome<Array> {
        self.load(name).map_err(|flaw| flaw.within(name))
    }

    /// The array that was named, or else the only one that suits, or else the one with a customary name.
    pub fn name_for(&self, named: Option<&str>, role: Role) -> Outcome<String> {
        self.name_besides(named, role, None)
    }

    /// As [`Self::name_for`], where one array is known to hold something else.
    pub fn name_besides(&self, named: Option<&str>, role: Role, taken: Option<&str>) -> Outcome<String> {
        let entries = self.entries()?;
        let (what, setting, customary) = role.words();
        let list = |entries: &mut dyn Iterator<Item = &Entry>| {
            Vec::from_iter(entries.take(20).map(|entry| format!("`{}`", entry.name.escape_debug()))).join(", ")
        };
        let all_suited = || entries.iter().filter(|entry| role.suits(entry) && Some(&*entry.name) != taken);
        let suited = Vec::from_iter(all_suited().filter(|entry| !entry.is_alias));
        let usual = Vec::from_iter(all_suited().filter(|entry| customary.contains(&&*entry.name)));
        let name = match (named, &suited[..], &usual[..]) {
            (Some(name), ..) if entries.iter().any(|entry| entry.name == name) => name,
            (Some(name), ..) => return Err(format!("it has no `{name}`, only {}", list(&mut entries.iter())).into()),
            (None, [only], _) => &only.name,
            (None, _, [only]) => &only.name,
            (None, [], _) if entries.is_empty() => return Err("it holds no arrays".into()),
            (None, [], _) => return Err(format!("none of {} is {what}", list(&mut entries.iter())).into()),
            (None, ..) => {
                let problem = format!("each of {} is {what}", list(&mut suited.into_iter()));
                return Err(Flaw::unclear(problem, [(setting, "NAME")]));
            }
        };
        Ok(name.into())
    }
}
