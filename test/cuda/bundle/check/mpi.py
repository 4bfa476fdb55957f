"""The bundle's own Open MPI, as the machine may have none."""

from pathlib import Path


def launcher(bundle: Path, ranks: int) -> list[str]:
    options = ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
    return [str(bundle / "mpi/mpirun"), *options, "-n", str(ranks)]


def launcher_environment(bundle: Path) -> dict[str, str]:
    """Nothing of another installation is read, and no interface but the loopback is used."""
    folder = bundle / "mpi"
    return {
        "LOCKSTEP_MPI_LIBRARY": str(bundle / "lib/libmpi.so.40"),
        "OPAL_PREFIX": str(folder),
        "OPAL_SYSCONFDIR": str(folder),
        "OPAL_PKGDATADIR": str(folder / "messages"),
        "OMPI_MCA_mca_base_component_path": str(folder / "components"),
        "PMIX_MCA_mca_base_component_path": str(folder / "pmix"),
        "PMIX_MCA_gds": "hash",
        "HWLOC_PLUGINS_PATH": str(folder / "none"),
        "OMPI_MCA_plm": "isolated",
        "OMPI_MCA_btl": "self,vader",
        "OMPI_MCA_btl_vader_single_copy_mechanism": "none",
        "OMPI_MCA_oob_tcp_if_include": "lo",
    }
