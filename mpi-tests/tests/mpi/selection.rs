pub fn is_chosen(name: &str) -> bool {
    !name.contains("slow-verbs") || name.contains("flush_proves")
}
