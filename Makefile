# Builds and installs totemiba. The packages and `cargo xtask` install through this file too, so it
# is the only place that knows the layout. See docs/installing.md.

prefix = /usr/local
sbindir = $(prefix)/sbin
libdir = $(prefix)/lib
libexecdir = $(prefix)/libexec
includedir = $(prefix)/include
datadir = $(prefix)/share
mandir = $(datadir)/man
unitdir = $(prefix)/lib/systemd/system

# With "no", the library needs no OpenSSL, and refuses protection.
WITH_OPENSSL ?= yes

CARGO ?= cargo
CARGOFLAGS ?= --locked
CARGO_TARGET_DIR ?= target
INSTALL ?= install
OBJCOPY ?= objcopy

version := $(shell sed -n 's/^version = "\(.*\)"$$/\1/p' Cargo.toml)
archive = $(CARGO_TARGET_DIR)/release/libtotemiba.a
tool = $(CARGO_TARGET_DIR)/release/totemiba-ctl
tarball = $(CARGO_TARGET_DIR)/totemiba-$(version).tar.gz
headers = $(wildcard include/*.h)
glue = $(wildcard host/*.c)
patches = $(wildcard patches/*.patch)
manuals = $(wildcard ctl/man/*.8)
dropin = corosync.service.d/totemiba.conf

# These go, unquoted, into the drop-in, or into totemiba.pc and from there into the host's build.
unusable = $(filter-out /%,$($(1)))$(word 2,$($(1)))
$(foreach directory,prefix libdir libexecdir includedir datadir,$(if $(call unusable,$(directory)),\
	$(error $(directory) must be an absolute path without spaces, not "$($(directory))")))

$(if $(filter yes no,$(WITH_OPENSSL)),,$(error WITH_OPENSSL must be yes or no, not "$(WITH_OPENSSL)"))
features = $(if $(filter no,$(WITH_OPENSSL)),--no-default-features)
# The archive decides, so that "make install" need not be given WITH_OPENSSL again.
openssl_modules = $(shell grep -qs EVP_aes_256_gcm '$(archive)' && echo ' libssl libcrypto')

build = $(CARGO) build --release $(CARGOFLAGS) $(features) --target-dir '$(CARGO_TARGET_DIR)'
require = @test -f '$(1)' || { echo '$(1) is missing: run "$(2)" first' >&2; exit 1; }
put = $(INSTALL) -D --mode=644
put_all = $(put) --target-directory='$(DESTDIR)$(2)' $(1)
installed = $(foreach file,$(1),'$(DESTDIR)$(2)/$(notdir $(file))')
# For a file that is made on the way. Installing writes nothing into the build tree.
scratch = scratch=$$(mktemp) && trap 'rm -f "$$scratch"' EXIT
within_prefix = $(patsubst $(prefix)/%,$${prefix}/%,$(1))

.PHONY: all library install install-devel install-ctl installcheck uninstall dist clean

all:
	$(build) --package totemiba --package totemiba-ctl

library:
	$(build) --package totemiba

# It builds nothing, because root often has no cargo.
install: install-devel install-ctl

# Rust's standard library carries LLVM bitcode that no C linker needs. If binutils has the plugin
# of an older LLVM, it makes strip and ranlib drop those objects from the archive's index.
install-devel:
	$(call require,$(archive),make)
	$(scratch) && \
	$(OBJCOPY) -D -R .llvmbc -R .llvmcmd '$(archive)' "$$scratch" && \
	$(put) "$$scratch" '$(DESTDIR)$(libdir)/libtotemiba.a'
	$(scratch) && \
	sed -e 's|@prefix@|$(prefix)|' -e 's|@version@|$(version)|' \
		-e 's| @openssl@|$(openssl_modules)|' \
		-e 's|@libdir@|$(call within_prefix,$(libdir))|' \
		-e 's|@includedir@|$(call within_prefix,$(includedir))|' \
		-e 's|@datadir@|$(call within_prefix,$(datadir))|' host/totemiba.pc.in >"$$scratch" && \
	$(put) "$$scratch" '$(DESTDIR)$(libdir)/pkgconfig/totemiba.pc'
	$(call put_all,$(headers),$(includedir))
	$(call put_all,$(glue),$(datadir)/totemiba)
	$(call put_all,$(patches),$(datadir)/totemiba/patches)

install-ctl:
	$(call require,$(tool),make)
	$(put) --mode=755 '$(tool)' '$(DESTDIR)$(sbindir)/totemiba-ctl'
	$(call put_all,$(manuals),$(mandir)/man8)
	$(call put_all,contrib/wireshark/*.lua,$(datadir)/totemiba/wireshark)
	$(call put_all,contrib/prometheus/*.rules.yml,$(datadir)/totemiba/prometheus)
	$(put) --mode=755 systemd/waiting-units '$(DESTDIR)$(libexecdir)/totemiba/waiting-units'
	$(scratch) && \
	sed 's|@libexecdir@|$(libexecdir)|' systemd/$(dropin).in >"$$scratch" && \
	$(put) "$$scratch" '$(DESTDIR)$(unitdir)/$(dropin)'

installcheck:
	PKG_CONFIG_PATH='$(DESTDIR)$(libdir)/pkgconfig' PKG_CONFIG_SYSROOT_DIR='$(DESTDIR)' \
		packaging/check-link.sh

uninstall:
	rm -f '$(DESTDIR)$(libdir)/libtotemiba.a' '$(DESTDIR)$(libdir)/pkgconfig/totemiba.pc' \
		'$(DESTDIR)$(sbindir)/totemiba-ctl' '$(DESTDIR)$(unitdir)/$(dropin)' \
		$(call installed,$(headers),$(includedir)) $(call installed,$(manuals),$(mandir)/man8)
	rm -rf '$(DESTDIR)$(datadir)/totemiba' '$(DESTDIR)$(libexecdir)/totemiba'

# The files as they are now, committed or not. An unpacked tarball has no git to list them.
dist:
	mkdir -p '$(dir $(tarball))'
	{ test -e .git && git ls-files -z --cached --others --exclude-standard || \
		find . -name target -prune -o -name .git -prune -o ! -type d -printf '%P\0'; } | \
	tar --create --gzip --file '$(tarball)' --owner=0 --group=0 --mode=go=rX --ignore-failed-read \
		--transform 's|^|totemiba-$(version)/|S' --null --files-from -

clean:
	$(CARGO) clean --release --target-dir '$(CARGO_TARGET_DIR)'
