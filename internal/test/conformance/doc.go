// Package conformance has only tests: those that every engine.Runner must pass. They run on the Go engine, and with the
// build tag llamacpp on the devices that GIMBAL_TEST_DEVICES names. tools/llamacpp/check runs them all.
package conformance
