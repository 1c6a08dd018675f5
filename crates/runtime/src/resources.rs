use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use tensor::Object;

/// What outlasts a request and is shared by all of a model's plans, such as variables and tables.
#[derive(Default)]
pub struct Resources(Mutex<HashMap<(TypeId, String), Object>>);

impl Resources {
    /// The `T` of this name, which is made on first use. Kernels ask when they are bound, not when they run.
    pub fn get_or_create<T: Any + Send + Sync>(&self, name: &str, create: impl FnOnce() -> T) -> Arc<T> {
        let mut resources = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let resource =
            resources.entry((TypeId::of::<T>(), name.into())).or_insert_with(|| Arc::new(create()));
        resource.clone().downcast().expect("a resource is filed under its own type")
    }
}
