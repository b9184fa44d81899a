//! The ids or the keys, and the labels, that a file has beside its rows.

use std::path::Path;

use super::ReadOptions;
use super::container::{Container, Role};
use super::flaw::{Flaw, Outcome};
use super::options::IdForm;
use super::read::id_list;
use crate::base::Result;
use crate::data::{Keys, Labels};

#[derive(Debug, Default)]
pub struct RowTags {
    pub ids: Option<Vec<u64>>,
    pub keys: Option<Keys>,
    pub labels: Option<Labels>,
}

impl RowTags {
    /// The ids or the keys in the named array, or else in the one that suits.
    pub fn identifying(arrays: &(dyn Container + 'static), name: Option<&str>, form: IdForm) -> Outcome<Self> {
        let role = if form == IdForm::Ids { Role::IdList } else { Role::KeyList };
        let name = &arrays.name_for(name, role)?;
        let is_text = arrays.entries()?.iter().any(|entry| entry.name == *name && entry.is_text);
        if form == IdForm::Ids || form == IdForm::Either && !is_text {
            return Ok(Self { ids: Some(id_list(&arrays.array(name)?)?), ..Self::default() });
        }
        let cells = cells_of(arrays, name)?;
        match (0..cells.len()).find(|row| cells.row(*row).len() != 1) {
            Some(row) => Err(format!("`{}`: row {row} is null or a list, and is no key", name.escape_debug()).into()),
            None => Ok(Self { keys: Some(cells.names().clone()), ..Self::default() }),
        }
    }

    /// What the settings name in a file of several arrays.
    pub fn of_arrays(arrays: &(dyn Container + 'static), options: &ReadOptions) -> Outcome<Self> {
        let [ids, labels] = [&options.id_column, &options.label_column]
            .map(|name| name.as_deref().filter(|name| !options.lenient || arrays.has(name).unwrap_or(true)));
        let identified = ids.map(|name| Self::identifying(arrays, Some(name), options.id_form)).transpose()?;
        let labels = labels.map(|name| cells_of(arrays, &arrays.name_for(Some(name), Role::KeyList)?)).transpose()?;
        Ok(Self { labels, ..identified.unwrap_or_default() })
    }

    pub fn check_len(&self, rows: usize) -> Outcome<()> {
        let lens = [
            ("ids", self.ids.as_ref().map(Vec::len)),
            ("keys", self.keys.as_ref().map(Keys::len)),
            ("labels", self.labels.as_ref().map(Labels::len)),
        ];
        match lens.into_iter().find_map(|(what, len)| Some((what, len.filter(|len| *len != rows)?))) {
            Some((what, len)) => Err(format!("it has {len} {what} for {rows} rows").into()),
            None => Ok(()),
        }
    }

    /// Those of some shards that have rows, and then those of one more. What any shard lacks is left out.
    pub fn followed_by(self, next: Self, path: &Path, options: &ReadOptions) -> Result<Self> {
        if self.ids.is_some() && next.keys.is_some() || self.keys.is_some() && next.ids.is_some() {
            let problem = "some shards have integers in their column of ids, and others have text";
            return Err(
                Flaw::unclear(problem, [("key_column", options.id_column.as_deref().unwrap_or("NAME"))]).of(path)
            );
        }
        let ids = self.ids.zip(next.ids).map(|(mut all, own)| {
            all.extend(own);
            all
        });
        let keys = self.keys.zip(next.keys).map(|(mut all, own)| {
            all.extend(own.iter());
            all
        });
        let labels = self.labels.zip(next.labels).map(|(mut all, own)| {
            (0..own.len()).for_each(|row| all.push(own.row(row)));
            all
        });
        Ok(Self { ids, keys, labels })
    }

    /// A shard of text whose keys or labels all look like integers gives integers. They are text if any other shard's are.
    pub fn in_one_form(self) -> Self {
        let unmixed = |names: &Keys| names.converted(!names.has_text());
        Self { keys: self.keys.as_ref().map(unmixed), labels: self.labels.map(|all| all.with_names(unmixed)), ..self }
    }
}

/// The texts or the integers in each row of an array.
fn cells_of(arrays: &(dyn Container + 'static), name: &str) -> Outcome<Labels> {
    match arrays.names(name).map_err(|flaw| flaw.within(name))? {
        Some(cells) => Ok(cells),
        None => Ok(id_list(&arrays.array(name)?)?.into_iter().collect()),
    }
}
