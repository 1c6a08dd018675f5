use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tensor::Object;

use crate::Variable;

type Objects = HashMap<String, HashMap<TypeId, Object>>;

/// What outlasts a request and is shared by all of a model's plans, such as variables and tables.
#[derive(Default)]
pub struct Resources {
    objects: Mutex<Objects>,
    changes: Arc<AtomicU64>,
}

impl Resources {
    /// The `T` of this name, which is made on first use. Kernels ask when they are bound, not when they run.
    pub fn get_or_create<T: Any + Send + Sync>(&self, name: &str, create: impl FnOnce() -> T) -> Arc<T> {
        let mut objects = self.objects();
        let object = objects.entry(name.into()).or_default().entry(TypeId::of::<T>());
        let object = object.or_insert_with(|| Arc::new(create()));
        object.clone().downcast().expect("a resource is filed under its own type")
    }

    pub fn variable(&self, name: &str) -> Arc<Variable> {
        self.get_or_create(name, || Variable::new(name, self.changes.clone()))
    }

    /// Grows whenever a variable is written or a resource replaced, so that one load tells if all is as it was.
    #[inline]
    pub fn changes(&self) -> u64 {
        self.changes.load(Ordering::Acquire)
    }

    /// An empty set, in which resources can be prepared for [`Self::adopt`].
    pub fn sibling(&self) -> Self {
        Self { objects: Mutex::default(), changes: self.changes.clone() }
    }

    /// Makes `name` mean what it does in `other`. Kernels that are bound already keep what it meant before.
    pub fn adopt(&self, other: &Self, name: &str) {
        let adopted = other.objects().get(name).cloned().unwrap_or_default();
        self.objects().insert(name.into(), adopted);
        self.changes.fetch_add(1, Ordering::Release);
    }

    fn objects(&self) -> MutexGuard<'_, Objects> {
        self.objects.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
