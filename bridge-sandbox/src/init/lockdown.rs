//! What the first process gives up, for itself and every command, beyond bubblewrap's namespaces.

use std::io;

use landlock::{
    AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetError,
    path_beneath_rules,
};
use rustix::{
    io::Errno,
    process::{DumpableBehavior, Gid, Uid, geteuid, set_dumpable_behavior},
    thread::{self, CapabilitiesSecureBits, CapabilitySet, CapabilitySets},
};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};

use crate::protocol::Lockdown;

/// What root keeps, to work in files of any owner. None of them reaches past a mount.
const FILE_CAPABILITIES: CapabilitySet =
    CapabilitySet::CHOWN.union(CapabilitySet::DAC_OVERRIDE).union(CapabilitySet::FOWNER);

pub fn apply(Lockdown { owner, sockets }: &Lockdown) -> io::Result<()> {
    if geteuid().is_root() {
        drop_root(*owner)?;
    }
    close_host_sockets(sockets).map_err(io::Error::other)?;
    close_system_calls().map_err(io::Error::other)?;
    // No command may trace this process, or read its memory or descriptors.
    Ok(set_dumpable_behavior(DumpableBehavior::NotDumpable)?)
}

/// Becomes the project's owner, so that new files are theirs and their git accepts them.
fn drop_root(owner: Option<(u32, u32)>) -> io::Result<()> {
    thread::set_capabilities_secure_bits(CapabilitiesSecureBits::NO_SETUID_FIXUP)?;
    if let Some((user, group)) = owner {
        let (user, group) = (Uid::from_raw(user), Gid::from_raw(group));
        thread::set_thread_groups(&[])?;
        thread::set_thread_res_gid(group, group, group)?;
        thread::set_thread_res_uid(user, user, user)?;
    }
    let kept = FILE_CAPABILITIES;
    for capability in CapabilitySet::all().difference(kept).iter_names().map(|(_, capability)| capability) {
        // An older kernel does not know them all.
        match thread::remove_capability_from_bounding_set(capability) {
            Ok(()) | Err(Errno::INVAL) => {}
            Err(error) => return Err(error.into()),
        }
    }
    thread::set_capabilities(None, CapabilitySets { effective: kept, permitted: kept, inheritable: kept })?;
    for capability in kept.iter() {
        thread::configure_capability_in_ambient_set(capability, true)?;
    }
    Ok(())
}

/// A read-only mount does not stop `connect`. Landlock does from its version 9 on, for every socket that
/// was made outside. On older kernels this does nothing, and only the sockets that existed at the start are hidden.
fn close_host_sockets(allowed: &[std::path::PathBuf]) -> Result<(), RulesetError> {
    let Ok(ruleset) = Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::ResolveUnix | AccessFs::Refer)
    else {
        return Ok(());
    };
    // Any ruleset forbids moving files between folders, unless it says otherwise.
    ruleset
        .create()?
        .add_rules(path_beneath_rules(["/"], AccessFs::Refer))?
        .add_rules(path_beneath_rules(allowed, AccessFs::ResolveUnix))?
        .restrict_self()
        .map(drop)
}

/// Namespaces cover neither the kernel's keyrings nor the sockets that reach a virtual machine's host.
/// io_uring could make such a socket without a system call.
fn close_system_calls() -> Result<(), seccompiler::Error> {
    let family = libc::AF_VSOCK.unsigned_abs().into();
    let is_vsock = SeccompCondition::new(0, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, family)?;
    let always = [libc::SYS_keyctl, libc::SYS_add_key, libc::SYS_request_key, libc::SYS_io_uring_setup];
    let rules = always.map(|call| (call, Vec::new())).into_iter();
    let rules = rules.chain([(libc::SYS_socket, vec![SeccompRule::new(vec![is_vsock])?])]).collect();
    let refuse = SeccompAction::Errno(libc::ENOSYS.unsigned_abs());
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, refuse, std::env::consts::ARCH.try_into()?)?;
    seccompiler::apply_filter(&BpfProgram::try_from(filter)?)
}
