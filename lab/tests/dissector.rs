//! The Wireshark dissector, on a capture from the lab.
