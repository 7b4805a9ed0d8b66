// Package promises has only tests: that what the user docs have shown is still there, that imports go one way,
// and that nothing matches on an error's wording. internal/test/e2e runs the folders that releases have written.
package promises
