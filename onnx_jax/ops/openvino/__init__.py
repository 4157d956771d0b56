"""The org.openvinotoolkit domain. Where its pages and its kernels disagree, the kernels decide."""
