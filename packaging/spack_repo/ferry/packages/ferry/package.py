from pathlib import Path

from spack.package import (
    EnvironmentModifications,
    Executable,
    Prefix,
    Spec,
    depends_on,
    install,
    install_tree,
    license,
    mkdirp,
    version,
)
from spack_repo.builtin.build_systems.generic import Package


class Ferry(Package):
    """One-sided communication (RMA) component for Open MPI: shared memory, verbs, ofi and TCP."""

    # The clone that holds this recipe.
    git = Path(__file__).resolve().parents[5].as_uri()

    license("BSD-3-Clause")

    version("main", branch="main")

    depends_on("c", type="build")
    depends_on("rust@1.85:", type="build")
    # ferry links nothing of it, and steps aside in a debug build.
    depends_on("openmpi@4.1:6.0 ~debug", type="run")

    def install(self, spec: Spec, prefix: Prefix) -> None:
        Executable("scripts/build")()
        mkdirp(prefix.lib, prefix.bin)
        install("target/plugin/mca_osc_ferry.so", prefix.lib)
        install("target/release/ferry-info", prefix.bin)
        install_tree("docs", prefix.share.doc.ferry)

    def setup_run_environment(self, env: EnvironmentModifications) -> None:
        # packaging/modulefile says why this is the parameter's long name.
        path = "OMPI_MCA_opal_mca_base_component_path"
        env.prepend_path(path, self.prefix.lib)
        env.append_path(path, "SYSTEM_DEFAULT")
        env.append_path(path, "USER_DEFAULT")
