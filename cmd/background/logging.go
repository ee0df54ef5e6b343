package main

import (
	"fmt"
	"os"

	"github.com/go-logr/zapr"
	"github.com/spf13/pflag"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"k8s.io/klog/v2"
)

// usualVerbosity is what Kyverno's chart passes. Each step above it shows one more of client-go's levels.
const usualVerbosity = 2

type loggingOptions struct {
	format    string
	verbosity int
}

func (o *loggingOptions) register(flags *pflag.FlagSet) {
	flags.StringVar(&o.format, "loggingFormat", "text", "Either text or json.")
	flags.IntVar(&o.verbosity, "v", usualVerbosity, "Verbosity. Above 2 it adds client-go's debug messages.")
}

// build makes the logger, and sends klog's and the standard library's messages through it.
func (o *loggingOptions) build() (*zap.Logger, error) {
	config := zap.NewProductionEncoderConfig()
	config.EncodeTime, config.EncodeDuration = zapcore.ISO8601TimeEncoder, zapcore.StringDurationEncoder
	newEncoder, known := map[string]func(zapcore.EncoderConfig) zapcore.Encoder{"text": zapcore.NewConsoleEncoder, "json": zapcore.NewJSONEncoder}[o.format]
	if !known {
		return nil, fmt.Errorf("--loggingFormat: %q is neither text nor json", o.format)
	}
	// From level 8 client-go logs the bodies of requests, and so the values of Secrets.
	const deepest = 5
	level := zapcore.Level(-min(max(o.verbosity-usualVerbosity, 0), deepest))
	log := zap.New(zapcore.NewCore(newEncoder(config), zapcore.Lock(os.Stderr), level))
	klog.SetLoggerWithOptions(zapr.NewLogger(log.Named("client-go")), klog.ContextualLogger(true))
	zap.RedirectStdLog(log)
	return log, nil
}
