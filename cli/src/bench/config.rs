//! Reading a config, so that every error and every unused key is named.

use std::io::Read;
use std::path::Path;
use std::str::FromStr;

use anyhow::{Context, Result, anyhow, bail, ensure};
use json_comments::StripComments;
use nearwarp::Metric;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

const MAX_CASES: usize = 10_000;

/// An object of the config. Reading a key takes it out.
#[derive(Clone)]
pub struct Section {
    /// How to name this object's keys: empty, or ending in a dot.
    prefix: String,
    pub entries: Map<String, Value>,
}

impl Section {
    pub fn open(path: &Path) -> Result<Self> {
        let bytes = std::fs::read(path)?;
        let mut json = String::new();
        let (text, _, is_garbled) = encoding_rs::UTF_8.decode(&bytes);
        anyhow::ensure!(!is_garbled && !text.contains('\0'), "it is not UTF-8 text; save it as UTF-8");
        StripComments::new(text.as_bytes()).read_to_string(&mut json).context("a string or a comment is malformed")?;
        Ok(Self { prefix: String::new(), entries: serde_json::from_str(&json).context("it is not a JSON object")? })
    }

    pub fn optional<T: DeserializeOwned>(&mut self, key: &str) -> Result<Option<T>> {
        let value = self.entries.shift_remove(key).map(serde_json::from_value).transpose();
        value.map_err(|error| self.problem(key, error))
    }

    pub fn required<T: DeserializeOwned>(&mut self, key: &str) -> Result<T> {
        self.optional(key)?.ok_or_else(|| self.problem(key, "is missing"))
    }

    /// A key whose value is one of some names.
    pub fn choice<T: Clone>(&mut self, key: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        let Some(name) = self.optional::<String>(key)? else { return Ok(None) };
        let (_, chosen) = choices.iter().find(|(known, _)| *known == name).ok_or_else(|| {
            let names: Vec<_> = choices.iter().map(|(known, _)| *known).collect();
            self.problem(key, format!("`{name}` is not one of {}", names.join(", ")))
        })?;
        Ok(Some(chosen.clone()))
    }

    pub fn metric(&mut self, key: &str) -> Result<Option<Metric>> {
        let names = ["euclidean", "sqeuclidean", "inner_product", "cosine"];
        self.choice(
            key,
            &Vec::from_iter(names.into_iter().zip([Metric::L2, Metric::L2, Metric::InnerProduct, Metric::Cosine])),
        )
    }

    /// One over the share of the rows that are trained on.
    pub fn ratio(&mut self) -> Result<Option<f64>> {
        match self.optional("ratio")? {
            Some(..1.0) => Err(self.problem("ratio", "must be at least 1")),
            ratio => Ok(ratio),
        }
    }

    pub fn section(&mut self, key: &str) -> Result<Self> {
        Ok(Self { entries: self.required(key)?, prefix: format!("{}{key}.", self.prefix) })
    }

    /// An array of at least one object.
    pub fn sections(&mut self, key: &str) -> Result<Vec<Self>> {
        let objects: Vec<Map<String, Value>> = self.required(key)?;
        if objects.is_empty() {
            return Err(self.problem(key, "is empty"));
        }
        let section = |(at, entries)| Self { prefix: format!("{}{key}[{at}].", self.prefix), entries };
        Ok(objects.into_iter().enumerate().map(section).collect())
    }

    /// A copy for each combination of the overrides' values, with the suffix that names it.
    pub fn overridden(self, overrides: &[Override]) -> Result<Vec<(String, Self)>> {
        let count = overrides.iter().fold(1, |count: usize, change| count.saturating_mul(change.values.len()));
        ensure!(count <= MAX_CASES, "--override_kv makes {count} cases of each, and the limit is {MAX_CASES}");
        Ok(overrides.iter().fold(vec![(String::new(), self)], |variants, Override { key, values }| {
            let vary = |(suffix, section): &(String, Self), text: &String| {
                let mut section = section.clone();
                section
                    .entries
                    .insert(key.clone(), serde_json::from_str(text).unwrap_or_else(|_| text.as_str().into()));
                (format!("{suffix}/{key}:{text}"), section)
            };
            variants.iter().flat_map(|variant| values.iter().map(move |text| vary(variant, text))).collect()
        }))
    }

    pub fn problem(&self, key: &str, problem: impl std::fmt::Display) -> anyhow::Error {
        anyhow!("{}{key}: {problem}", self.prefix)
    }

    /// Warns of the keys that were not read.
    pub fn finish(self) {
        self.entries.keys().for_each(|key| tracing::warn!("{}{key} means nothing here, and is ignored", self.prefix));
    }
}

#[derive(Clone)]
pub struct Override {
    pub key: String,
    values: Vec<String>,
}

impl FromStr for Override {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.split_once(':') {
            Some((key, values)) if text.split(':').all(|part| !part.is_empty()) => {
                Ok(Self { key: key.into(), values: values.split(':').map(String::from).collect() })
            }
            _ => bail!("a key and its values are needed, as in n_clusters:100:1000"),
        }
    }
}
