"""The optimizer that the gradient attacks on recordings share: whole-event edits on a voxel grid."""
