// Package xslices has the functions on slices that the standard library lacks.
package xslices

// Resize returns s with length n, and any contents. It allocates only to grow.
func Resize[T any](s []T, n int) []T {
	if cap(s) < n {
		return make([]T, n, max(n, cap(s)*5/4))
	}
	return s[:n]
}

// CommonPrefix counts the elements with which a and b begin alike.
func CommonPrefix[T comparable](a, b []T) int {
	n := 0
	for n < min(len(a), len(b)) && a[n] == b[n] {
		n++
	}
	return n
}
