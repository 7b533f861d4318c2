"""Five robot tasks from pixels: MJX physics, seen through a ray caster."""
