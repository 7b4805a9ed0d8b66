// Package e2e holds only tests. They run the peernode command as its users do, in separate processes on loopback.
package e2e
