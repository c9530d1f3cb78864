//! The fabric on libibverbs and librdmacm.
