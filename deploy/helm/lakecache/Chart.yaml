apiVersion: v2
name: lakecache
description: A memory and disk cache for data-lake analytics, as an S3 endpoint
type: application
version: 0.1.0
appVersion: 0.1.0
