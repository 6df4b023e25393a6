from collectors.slurm.link import Link, run

__all__ = ["Link", "run"]
