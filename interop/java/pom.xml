<?xml version="1.0" encoding="UTF-8"?>
<!-- A client and an agent on the official Java SDK. `cargo xtask interop` builds and checks them. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>weave</groupId>
  <artifactId>peer</artifactId>
  <version>0</version>

  <properties>
    <sdk.version>0.3.3.Final</sdk.version>
    <maven.compiler.release>17</maven.compiler.release>
    <project.build.sourceEncoding>UTF-8</project.build.sourceEncoding>
  </properties>

  <dependencies>
    <dependency>
      <groupId>io.github.a2asdk</groupId>
      <artifactId>a2a-java-sdk-client</artifactId>
      <version>${sdk.version}</version>
    </dependency>
    <dependency>
      <groupId>io.github.a2asdk</groupId>
      <artifactId>a2a-java-sdk-transport-jsonrpc</artifactId>
      <version>${sdk.version}</version>
    </dependency>
  </dependencies>

  <build>
    <directory>${output}</directory>
    <plugins>
      <plugin>
        <artifactId>maven-compiler-plugin</artifactId>
        <version>3.16.0</version>
        <configuration>
          <compilerArgs>
            <arg>-Xlint:all,-classfile,-processing,-path</arg>
            <arg>-Werror</arg>
          </compilerArgs>
        </configuration>
      </plugin>
      <plugin>
        <artifactId>maven-dependency-plugin</artifactId>
        <version>3.11.0</version>
      </plugin>
      <plugin>
        <artifactId>maven-checkstyle-plugin</artifactId>
        <version>3.6.0</version>
        <configuration>
          <checkstyleRules>
            <module name="Checker">
              <module name="LineLength"><property name="max" value="120"/></module>
              <module name="TreeWalker">
                <module name="AvoidStarImport"/>
                <module name="EmptyCatchBlock"/>
                <module name="HideUtilityClassConstructor"/>
                <module name="Indentation"/>
                <module name="MissingSwitchDefault"/>
                <module name="NeedBraces"/>
                <module name="StringLiteralEquality"/>
                <module name="UnusedImports"/>
              </module>
            </module>
          </checkstyleRules>
        </configuration>
      </plugin>
    </plugins>
  </build>
</project>
