//! OpenSSL's AES-256-GCM and HKDF-SHA-256.

use openssl::cipher::Cipher;
use openssl::cipher_ctx::CipherCtx;
pub use openssl::error::ErrorStack as Error;
use openssl::md::Md;
use openssl::pkey::Id;
use openssl::pkey_ctx::PkeyCtx;

pub fn hkdf(secret: &[u8], salt: &[u8], info: &[u8]) -> Result<[u8; 32], Error> {
    let mut hkdf = PkeyCtx::new_id(Id::HKDF)?;
    hkdf.derive_init()?;
    hkdf.set_hkdf_md(Md::sha256())?;
    hkdf.set_hkdf_key(secret)?;
    hkdf.set_hkdf_salt(salt)?;
    // In one call: some versions of OpenSSL 3 keep only the last.
    hkdf.add_hkdf_info(info)?;
    let mut key = [0; 32];
    hkdf.derive(Some(&mut key))?;
    Ok(key)
}

/// One key, set up for one direction.
pub struct Gcm(CipherCtx);

impl Gcm {
    pub fn encrypter(key: &[u8; 32]) -> Result<Self, Error> {
        let mut cipher = CipherCtx::new()?;
        cipher.encrypt_init(Some(Cipher::aes_256_gcm()), Some(key), None)?;
        Ok(Self(cipher))
    }

    pub fn decrypter(key: &[u8; 32]) -> Result<Self, Error> {
        let mut cipher = CipherCtx::new()?;
        cipher.decrypt_init(Some(Cipher::aes_256_gcm()), Some(key), None)?;
        Ok(Self(cipher))
    }

    /// Writes the ciphertext of `parts` into `out`, and fills `tag`.
    pub fn encrypt(
        &mut self,
        nonce: &[u8; 12],
        associated: &[u8],
        parts: [&[u8]; 2],
        out: &mut [u8],
        tag: &mut [u8],
    ) -> Result<(), Error> {
        let Self(cipher) = self;
        cipher.encrypt_init(None, None, Some(nonce))?;
        cipher.cipher_update(associated, None)?;
        let mut len = 0;
        for part in parts.into_iter().filter(|part| !part.is_empty()) {
            len += cipher.cipher_update(part, Some(&mut out[len..]))?;
        }
        cipher.cipher_final(&mut [])?;
        cipher.tag(tag)
    }

    /// Whether the tag is authentic.
    pub fn decrypt(
        &mut self,
        nonce: &[u8; 12],
        associated: &[u8],
        ciphertext: &[u8],
        tag: &[u8],
        out: &mut [u8],
    ) -> Result<bool, Error> {
        let Self(cipher) = self;
        cipher.decrypt_init(None, None, Some(nonce))?;
        cipher.cipher_update(associated, None)?;
        cipher.cipher_update(ciphertext, Some(out))?;
        cipher.set_tag(tag)?;
        Ok(cipher.cipher_final(&mut []).is_ok())
    }
}
