// Package upgrade tests this checkout against the first release, which it builds from git history:
//
//	go test -tags history ./jepsen/upgrade
package upgrade
