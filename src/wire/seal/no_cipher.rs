//! What replaces cipher.rs in a build without OpenSSL. No key can be made, so nothing is sealed.

use std::fmt;

#[derive(Clone, Debug)]
pub struct Error;

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("totemiba was built without OpenSSL")
    }
}

impl std::error::Error for Error {}

pub fn hkdf(_secret: &[u8], _salt: &[u8], _info: &[u8]) -> Result<[u8; 32], Error> {
    Err(Error)
}

pub enum Gcm {}

impl Gcm {
    pub fn encrypter(_key: &[u8; 32]) -> Result<Self, Error> {
        Err(Error)
    }

    pub fn decrypter(_key: &[u8; 32]) -> Result<Self, Error> {
        Err(Error)
    }

    pub fn encrypt(
        &mut self,
        _nonce: &[u8; 12],
        _associated: &[u8],
        _parts: [&[u8]; 2],
        _out: &mut [u8],
        _tag: &mut [u8],
    ) -> Result<(), Error> {
        match *self {}
    }

    pub fn decrypt(
        &mut self,
        _nonce: &[u8; 12],
        _associated: &[u8],
        _ciphertext: &[u8],
        _tag: &[u8],
        _out: &mut [u8],
    ) -> Result<bool, Error> {
        match *self {}
    }
}
