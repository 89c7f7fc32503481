//! Checks that a 6.0 has the structures that ferry mirrors. They were read from its branch before
//! any release, so its version number does not vouch for them.

use super::abi::{self, BaseComponent, Handle};
use super::symbols::{self, Symbols, SymbolsOf6};

/// The version of the interface of one of Open MPI's own components, if that is loaded.
pub fn interface(framework: &str, component: &str) -> Option<[i32; 3]> {
    let table = symbols::find(&format!("mca_{framework}_{component}_component"))?;
    // SAFETY: a component begins so in MCA 2.1, which the loader has compared.
    Some(unsafe { table.cast::<BaseComponent>().as_ref() }.framework_version)
}

/// The error says what differs.
pub fn check(symbols: &Symbols, of_6: &SymbolsOf6) -> Result<(), String> {
    for (framework, component, known) in [
        ("osc", "sm", abi::OSC_INTERFACE_OF_6),
        ("osc", "rdma", abi::OSC_INTERFACE_OF_6),
        ("mpool", "hugepage", [3, 1, 0]),
    ] {
        if let Some([major, minor, patch]) =
            interface(framework, component).filter(|&it| it != known)
        {
            return Err(format!("its {framework} interface has version {major}.{minor}.{patch}"));
        }
    }
    let request = symbols.opal_free_list_item_t_class.size() + abi::REQUEST_OWN_BYTES;
    let subscriber =
        size_of::<abi::Object>() + of_6.opal_hash_table_t_class.size() + size_of::<Handle>();
    // SAFETY: the framework is a static, with a second list after this one.
    let components = unsafe { (*symbols.ompi_osc_base_framework).components.object.class };
    let facts = [
        ("requests", symbols.ompi_request_t_class.size() == request),
        ("info subscriptions", symbols.opal_infosubscriber_t_class.size() == subscriber),
        ("lists", of_6.opal_list_t_class.size() == size_of::<abi::List>()),
        ("frameworks", components == of_6.opal_list_t_class.raw()),
    ];
    match facts.iter().find(|(_, is_known)| !is_known) {
        Some((what, _)) => Err(format!("its {what} are laid out differently")),
        None => Ok(()),
    }
}
