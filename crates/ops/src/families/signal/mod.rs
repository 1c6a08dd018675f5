//! Signals: Fourier transforms, audio features and files, and connectionist temporal classification.

mod audio;
mod beam;
mod ctc;
mod ctc_loss;
mod fourier;

pub use fourier::Fourier;

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};

/// The last few tables that a kernel has made for the sizes that it met.
struct Recent<K, V>(Mutex<VecDeque<(K, Arc<V>)>>);

impl<K: Copy + PartialEq, V> Recent<K, V> {
    const CAPACITY: usize = 8;

    fn new() -> Self {
        Self(Mutex::default())
    }

    fn get(&self, key: K, make: impl FnOnce(K) -> V) -> Arc<V> {
        let entries = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, table)) = entries().iter().find(|entry| entry.0 == key) {
            return table.clone();
        }
        let table = Arc::new(make(key));
        let mut entries = entries();
        entries.push_front((key, table.clone()));
        entries.truncate(Self::CAPACITY);
        table
    }
}

family! {
    audio: AudioSpectrogram, DecodeWav, EncodeWav, Mfcc;
    ctc: CTCBeamSearchDecoder, CTCGreedyDecoder;
    ctc_loss: CTCLoss;
    fourier: FFT, FFT2D, FFT3D, Fourier, IFFT, IFFT2D, IFFT3D, IRFFT, IRFFT2D, IRFFT3D, RFFT, RFFT2D, RFFT3D;
}
