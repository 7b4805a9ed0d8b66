// Package promises has only tests: that what has been released is still there, and that the layers stay apart.
// internal/test/e2e runs the folders that releases have written.
package promises
