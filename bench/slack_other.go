//go:build !linux

package main

import "os/exec"

func startRelaxed(cmd *exec.Cmd) error { return cmd.Start() }
