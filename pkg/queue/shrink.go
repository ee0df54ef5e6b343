package queue

import "maps"

// Shrink gives back the memory of a map that is being worked off, which Go never does by itself. It is
// called after each removal, and keeps in most the size that the map has had.
func Shrink[M ~map[K]V, K comparable, V any](m M, most *int) M {
	const small = 1000
	if *most = max(*most, len(m)); *most <= max(small, 2*len(m)) {
		return m
	}
	*most = len(m)
	smaller := make(M, len(m))
	maps.Copy(smaller, m)
	return smaller
}
