//go:build !linux && !darwin

package store

func checkRoom(string) error { return nil }
