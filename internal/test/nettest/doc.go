// Package nettest tests real peernode processes behind NATs, in network namespaces that have no route to anything else.
// It needs Linux, root, iproute2 and nftables, and runs only when GIMBAL_TEST_NETNS=1.
package nettest
