//! A table of any kind, and the rules for what it is given.

use std::sync::{OnceLock, PoisonError, RwLock};

use runtime::Frame;
use tensor::{DType, Result, Shape, Tensor, bail, element_count, ensure, error};

use super::buckets::Buckets;
use super::entries::{Entries, Integers, Keys, key_tensor};

pub type Vocabulary<'a> = &'a (dyn Fn(&[u8]) -> bool + Sync);

pub(crate) struct Table {
    pub key_dtype: DType,
    pub value_dtype: DType,
    key_shape: Shape,
    value_shape: Shape,
    contents: Contents,
}

enum Contents {
    /// Is filled once, and read without a lock.
    Fixed(OnceLock<Entries>),
    Mutable(RwLock<(Entries, Option<Buckets>)>),
}

impl Table {
    pub fn fixed(key_dtype: DType, value_dtype: DType) -> Self {
        let (key_shape, value_shape) = Default::default();
        Self { key_dtype, value_dtype, key_shape, value_shape, contents: Contents::Fixed(OnceLock::new()) }
    }

    pub(super) fn into_mutable(
        self,
        key_shape: &[usize],
        value_shape: Shape,
        buckets: Option<Buckets>,
    ) -> Result<Self> {
        let (keys, values) = (Tensor::zeros(self.key_dtype, &[0])?, Tensor::zeros(self.value_dtype, &[0])?);
        let entries = Entries::new(Keys::new(&keys, 1), values, element_count(&value_shape)?, |_, _| Ok(()))?;
        let contents = Contents::Mutable(RwLock::new((entries, buckets)));
        Ok(Self { key_shape: key_shape.into(), value_shape, contents, ..self })
    }

    pub fn check_types(&self, key: DType, value: DType) -> Result<()> {
        let Self { key_dtype, value_dtype, .. } = *self;
        ensure!(
            (key, value) == (key_dtype, value_dtype),
            "the table maps {key_dtype} to {value_dtype}, not {key} to {value}"
        );
        Ok(())
    }

    /// The keys in a tensor, and the shape of their values.
    fn keys<'k>(&self, keys: &'k Tensor, value_dtype: DType) -> Result<(Keys<'k>, Shape)> {
        self.check_types(keys.dtype(), value_dtype)?;
        let Some(outer) = keys.shape().strip_suffix(&self.key_shape[..]) else {
            bail!("keys of shape {:?} must end in the table's key shape {:?}", keys.shape(), self.key_shape)
        };
        Ok((Keys::new(keys, self.key_width()), outer.iter().chain(&self.value_shape).copied().collect()))
    }

    fn keys_of_values<'k>(&self, keys: &'k Tensor, values: &Tensor) -> Result<Keys<'k>> {
        let (keys, shape) = self.keys(keys, values.dtype())?;
        ensure!(*values.shape() == *shape, "the values must have shape {shape:?}, got {:?}", values.shape());
        Ok(keys)
    }

    fn key_width(&self) -> usize {
        self.key_shape.iter().product()
    }

    fn value_width(&self) -> usize {
        self.value_shape.iter().product()
    }

    fn read<R>(&self, body: impl FnOnce(&Entries, Option<&Buckets>) -> Result<R>) -> Result<R> {
        match &self.contents {
            Contents::Fixed(entries) => {
                let unset = || error!(FailedPrecondition, "the table has not been initialized");
                body(entries.get().ok_or_else(unset)?, None)
            }
            Contents::Mutable(lock) => {
                let (entries, buckets) = &*lock.read().unwrap_or_else(PoisonError::into_inner);
                body(entries, buckets.as_ref())
            }
        }
    }

    fn write(&self, body: impl FnOnce(&mut Entries, &mut Option<Buckets>) -> Result<()>) -> Result<()> {
        let Contents::Mutable(lock) = &self.contents else { bail!(Unimplemented, "the table is immutable") };
        let (entries, buckets) = &mut *lock.write().unwrap_or_else(PoisonError::into_inner);
        body(entries, buckets)
    }

    pub fn len(&self) -> usize {
        self.read(|entries, _| Ok(entries.len())).unwrap_or(0)
    }

    /// Calls `body` with a test of whether a string is a key whose value is not -1.
    pub fn with_vocabulary<R>(&self, body: impl FnOnce(Vocabulary) -> Result<R>) -> Result<R> {
        self.with_integers(DType::String, |table| {
            body(&|key| table.keys.get(key).is_some_and(|row| table.value(row) != -1))
        })
    }

    /// Calls `body` with the entries of a table from scalars to `int64` scalars.
    pub fn with_integers<R>(&self, key: DType, body: impl FnOnce(Integers) -> Result<R>) -> Result<R> {
        self.check_types(key, DType::I64)?;
        ensure!(self.key_width() == 1 && self.value_width() == 1, "a vocabulary must map scalars to scalars");
        self.read(|entries, _| body(entries.integers()?))
    }

    pub fn find(&self, frame: &Frame, keys: &Tensor, default: &Tensor) -> Result<Tensor> {
        let (keys, shape) = self.keys(keys, default.dtype())?;
        ensure!(
            *default.shape() == *self.value_shape || *default.shape() == *shape,
            "the default value must have shape {:?} or {shape:?}, got {:?}",
            self.value_shape,
            default.shape()
        );
        self.read(|entries, buckets| {
            buckets.map_or(Ok(()), |buckets| buckets.check(keys))?;
            // Only the plain mutable tables take a default for each key. The others use the first.
            let is_shared = buckets.is_some() || matches!(self.contents, Contents::Fixed(_));
            if is_shared && default.len() > self.value_width() {
                return entries.find(frame, keys, &default.clone().subrange(0, &self.value_shape)?, &shape);
            }
            entries.find(frame, keys, default, &shape)
        })
    }

    pub fn insert(&self, keys: &Tensor, values: &Tensor) -> Result<()> {
        let keys = self.keys_of_values(keys, values)?;
        self.write(|entries, buckets| {
            if let Some(buckets) = buckets {
                buckets.check(keys)?;
                buckets.reserve(entries.len() + keys.count);
            }
            entries.insert(keys, values)
        })
    }

    pub fn remove(&self, frame: &Frame, keys: &Tensor) -> Result<()> {
        let (keys, _) = self.keys(keys, self.value_dtype)?;
        self.write(|entries, buckets| {
            buckets.as_ref().map_or(Ok(()), |buckets| buckets.check(keys))?;
            entries.remove(keys);
            if entries.is_sparse() {
                let [keys, values] = self.list(frame, entries, None)?;
                *entries =
                    Entries::new(Keys::new(&keys, self.key_width()), values, self.value_width(), |_, _| {
                        Ok(())
                    })?;
            }
            Ok(())
        })
    }

    /// Whether the table is immutable and has been filled. A mutable one is refused.
    pub fn is_initialized(&self) -> Result<bool> {
        let Contents::Fixed(entries) = &self.contents else { bail!("a mutable table cannot be initialized") };
        Ok(entries.get().is_some())
    }

    /// Replaces all entries. An immutable table takes them once, and after that only checks their number.
    pub fn import(&self, keys: &Tensor, values: Tensor) -> Result<()> {
        let Contents::Fixed(cell) = &self.contents else { return self.replace(keys, values) };
        let given = self.keys_of_values(keys, &values)?;
        ensure!(given.count > 0, "an immutable table cannot be initialized with no keys");
        if let Some(entries) = cell.get() {
            ensure!(entries.len() == given.count, FailedPrecondition, "the table already has other entries");
            return Ok(());
        }
        let element = |tensor: &Tensor, at| tensor.clone().subrange(at, &[]);
        let entries = Entries::new(given, values.clone(), 1, |first, second| {
            let (key, old, new) =
                (element(keys, first)?, element(&values, first)?, element(&values, second)?);
            ensure!(old == new, FailedPrecondition, "key {key:?} has two values, {old:?} and {new:?}");
            Ok(())
        })?;
        cell.get_or_init(|| entries);
        Ok(())
    }

    fn replace(&self, keys: &Tensor, values: Tensor) -> Result<()> {
        self.write(|entries, buckets| {
            let Some(buckets) = buckets else {
                let keys = self.keys_of_values(keys, &values)?;
                *entries = Entries::new(keys, values, self.value_width(), |_, _| Ok(()))?;
                return Ok(());
            };
            self.check_types(keys.dtype(), values.dtype())?;
            let (count, widths) =
                (keys.shape().first().map_or(0, |&count| count), [self.key_width(), self.value_width()]);
            let ([keys_shape, values_shape], given) =
                (widths.map(|width| [count, width]), [keys.shape(), values.shape()]);
            ensure!(
                given == [keys_shape, values_shape],
                "buckets of shapes {given:?} must have widths {widths:?}"
            );
            let (resized, keys) = (buckets.with_count(count)?, Keys::new(keys, widths[0]));
            *entries = Entries::new(keys, values, widths[1], |_, _| Ok(()))?;
            entries.retain(|key| !resized.is_marker(key));
            *buckets = resized;
            Ok(())
        })
    }

    /// The keys and the values, in the order in which the keys came or else bucket by bucket.
    pub fn export(&self, frame: &Frame) -> Result<[Tensor; 2]> {
        self.read(|entries, buckets| self.list(frame, entries, buckets))
    }

    /// The keys that a dense table was made with, or `None` for an immutable table that has not been filled.
    pub(super) fn markers(&self) -> Result<Option<Vec<Tensor>>> {
        if matches!(&self.contents, Contents::Fixed(entries) if entries.get().is_none()) {
            return Ok(None);
        }
        let tensor = |key: &Vec<u8>| key_tensor(self.key_dtype, &self.key_shape, self.key_width(), &[key]);
        self.read(|_, buckets| buckets.iter().flat_map(|buckets| &buckets.markers).map(tensor).collect())
            .map(Some)
    }

    fn list(&self, frame: &Frame, entries: &Entries, buckets: Option<&Buckets>) -> Result<[Tensor; 2]> {
        let ((mut keys, mut rows), key_width) = (entries.listed(), self.key_width());
        let mut shapes = [self.key_shape.clone(), self.value_shape.clone()];
        if let Some(buckets) = buckets {
            // Refuses a number of buckets for which there is no memory.
            frame.release(frame.allocate(DType::C128, &[buckets.count, key_width])?);
            let places = buckets.place(&keys, self.key_dtype, key_width);
            let mut spread = vec![buckets.empty_key(); buckets.count];
            keys.iter().zip(&places).for_each(|(key, &place)| spread[place] = key);
            (keys, rows) = (spread, Entries::spread(&rows, &places, buckets.count));
            shapes = [key_width, self.value_width()].map(|width| Shape::from_slice(&[width]));
        }
        shapes.iter_mut().for_each(|shape| shape.insert(0, rows.len()));
        let blank = Tensor::zeros(self.value_dtype, &self.value_shape)?;
        let values = entries.gather(frame, &rows, &blank, &shapes[1])?;
        Ok([key_tensor(self.key_dtype, &shapes[0], key_width, &keys)?, values])
    }
}
